//! The request of an `https` check, and what its answer means.

use std::pin::pin;

use anyhow::bail;
use http_body_util::{BodyExt, Empty};
use hyper::body::Bytes;
use hyper::{Request, StatusCode, header};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

use super::{CheckResult, Verdict};
use crate::config::{Endpoint, Service};

/// The limit on a reply's head, and on its body. A verbose /readyz has under 2 KiB.
pub const MAX_REPLY_BYTES: usize = 64 << 10;
const MAX_QUOTE_CHARS: usize = 200;

pub(super) async fn ask(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    endpoint: &Endpoint,
    path: &str,
    service: Service,
) -> CheckResult {
    // Another service's page may be of any length, or endless, and is never quoted.
    match get(stream, endpoint, path, service == Service::Api).await {
        Ok((status, body)) => interpret(path, status, &body),
        Err(error) => CheckResult::bad_answer(
            "L7RSP",
            format!("no valid answer to {path}: {error:#}; check that this is an apiserver"),
        ),
    }
}

async fn get(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    endpoint: &Endpoint,
    path: &str,
    wants_body: bool,
) -> anyhow::Result<(StatusCode, Vec<u8>)> {
    let request = Request::get(path)
        .header(header::HOST, endpoint.to_string())
        .header(
            header::USER_AGENT,
            concat!("kubeha-lb/", env!("CARGO_PKG_VERSION")),
        )
        .header(header::CONNECTION, "close")
        .body(Empty::<Bytes>::new())?;
    let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
        .max_buf_size(MAX_REPLY_BYTES)
        .handshake(TokioIo::new(stream))
        .await?;
    let mut exchange = pin!(async {
        let (head, mut frames) = sender.send_request(request).await?.into_parts();
        let mut body = Vec::new();
        // The status is what counts, so a body that ends badly is only a shorter quote.
        while wants_body && let Some(Ok(frame)) = frames.frame().await {
            body.extend(frame.into_data().unwrap_or_default());
            if body.len() > MAX_REPLY_BYTES {
                bail!("it is over the limit of {} KiB", MAX_REPLY_BYTES >> 10);
            }
        }
        Ok((head.status, body))
    });
    tokio::select! {
        biased;
        // The connection's own error says more than the request's "cancelled".
        ended = connection => exchange.await.or_else(|error| Err(ended.map(|()| error)?)),
        reply = &mut exchange => reply,
    }
}

fn interpret(path: &str, status: StatusCode, body: &[u8]) -> CheckResult {
    let code = status.as_u16();
    let result = match code {
        200..=299 => CheckResult::new(Verdict::Ready, "L7OK", format!("{path} answered {code}")),
        401 | 403 => CheckResult::new(
            Verdict::Ready,
            "L7OKC",
            format!(
                "{path} answered {code}, so it is reachable but its readiness can't be read; \
                 set `healthCheck.certFile` and `keyFile`, or allow anonymous requests to {path}"
            ),
        ),
        404 => CheckResult::bad_answer(
            "L7STS",
            format!("{path} answered 404; check the backend's port and `healthCheck.path`"),
        ),
        _ => CheckResult::bad_answer(
            "L7STS",
            format!(
                "{path} answered {code}{}; see the apiserver's log",
                quote(body)
            ),
        ),
    };
    CheckResult {
        http_status: Some(code),
        ..result
    }
}

/// The apiserver's failed checks, or else the first line, made safe for a log or a terminal.
fn quote(body: &[u8]) -> String {
    let body = String::from_utf8_lossy(body);
    let failed = body.lines().filter_map(|line| line.strip_prefix("[-]"));
    let failed = failed.map(|line| line.trim_end_matches(": reason withheld"));
    let mut text = failed.collect::<Vec<_>>().join(", ");
    if text.is_empty() {
        text = body.trim().lines().next().unwrap_or_default().into();
    }
    let to_ascii = |c: char| if matches!(c, ' '..='~') { c } else { '?' };
    let text: String = text.chars().take(MAX_QUOTE_CHARS).map(to_ascii).collect();
    if text.is_empty() {
        text
    } else {
        format!(" ({text})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quote_names_the_failed_checks() {
        let body =
            b"[+]ping ok\n[-]etcd failed: reason withheld\n[-]shutdown failed\nreadyz failed";
        assert_eq!(quote(body), " (etcd failed, shutdown failed)");
    }

    #[test]
    fn a_quote_is_short_and_printable() {
        assert_eq!(quote(b"\x1b[2Jno\xff\nsecond line"), " (?[2Jno?)");
        assert_eq!(quote(&[b'x'; 5000]).len(), MAX_QUOTE_CHARS + 3);
        assert_eq!(quote(b""), "");
    }
}
