//! What one check makes of each kind of backend.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use kubeha_lb::config::{CheckKind, HealthCheck, Period};
use kubeha_lb::health::{CheckResult, MAX_REPLY_BYTES, Prober, Verdict};
use lab::{Behaviour, Host, Scratch};
use rustls::pki_types::pem::PemObject;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};

use super::rig::{self, Server, backend_address};

fn patient() -> HealthCheck {
    HealthCheck {
        timeout: Period::from_secs(2),
        ..HealthCheck::default()
    }
}

fn probe(host: &Host, settings: &HealthCheck) -> CheckResult {
    let prober = Prober::new(settings).unwrap();
    host.run(|| {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        runtime
            .unwrap()
            .block_on(prober.probe(&backend_address(0).into()))
    })
}

#[track_caller]
fn assert_found(result: &CheckResult, verdict: Verdict, code: &str, words: &str) {
    let is_right = (result.verdict, result.code) == (verdict, code);
    assert!(is_right && result.reason.contains(words), "{result:?}");
}

fn probe_tcp(serve: fn(TcpStream) -> io::Result<()>) -> CheckResult {
    let host = rig::lone_host();
    let _server = Server::start(&host, backend_address(0), serve);
    probe(&host, &patient())
}

fn tls_server(
    host: &Host,
    config: Arc<ServerConfig>,
    reply: fn(&mut dyn Write) -> io::Result<()>,
) -> Server {
    Server::start(host, backend_address(0), move |stream| {
        let mut tls = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream);
        let _request = tls.read(&mut [0; 1024])?;
        reply(&mut tls)?;
        tls.read(&mut [0]).map(drop)
    })
}

fn probe_tls(reply: fn(&mut dyn Write) -> io::Result<()>) -> CheckResult {
    let host = rig::lone_host();
    let _server = tls_server(
        &host,
        lab::ca().server(["localhost"]).server_config(),
        reply,
    );
    probe(&host, &patient())
}

#[test]
fn each_kind_of_check_goes_as_deep_as_its_name() {
    let host = rig::lone_host();
    let verdicts = || {
        let kinds = [CheckKind::Tcp, CheckKind::Tls, CheckKind::Https];
        kinds.map(|kind| probe(&host, &HealthCheck { kind, ..patient() }).verdict)
    };
    use Verdict::{NotReady, Ready, Silent};
    assert_eq!(verdicts(), [NotReady; 3]);
    let server = rig::apiserver(&host, 0);
    assert_eq!(verdicts(), [Ready; 3]);
    server.set_behaviour(Behaviour::Stalled);
    assert_eq!(verdicts(), [Ready, Ready, NotReady]);
    server.set_behaviour(Behaviour::Silent);
    assert_eq!(verdicts(), [Ready, Silent, Silent]);
}

#[test]
fn healthz_stands_in_only_where_readyz_is_missing_and_no_path_is_set() {
    let host = rig::lone_host();
    let server = rig::apiserver(&host, 0);
    for (readyz, healthz, verdict, words) in [
        (404, 200, Verdict::Ready, "/healthz answered 200"),
        (403, 500, Verdict::NotReady, "/healthz answered 500"),
        (403, 403, Verdict::Ready, "/readyz answered 403"),
        (500, 200, Verdict::NotReady, "/readyz answered 500"),
    ] {
        server.set_readyz(readyz);
        server.set_healthz(healthz);
        let result = probe(&host, &patient());
        assert!(
            result.verdict == verdict && result.reason.contains(words),
            "{result:?}"
        );
    }
    server.set_readyz(404);
    let path = Some("/readyz".into());
    let result = probe(&host, &HealthCheck { path, ..patient() });
    assert_found(&result, Verdict::NotReady, "L7STS", "`healthCheck.path`");
}

#[test]
fn plain_http_is_told_from_other_garbage() {
    let http = probe_tcp(|mut stream| {
        let _request = stream.read(&mut [0; 4096])?;
        stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n")
    });
    assert_found(&http, Verdict::NotReady, "L6RSP", "plain HTTP");
    let ssh = probe_tcp(|mut stream| {
        let _request = stream.read(&mut [0; 4096])?;
        stream.write_all(b"SSH-2.0-OpenSSH\r\n")
    });
    assert_found(&ssh, Verdict::NotReady, "L6RSP", "handshake failed");
    assert!(http.plain_http && !ssh.plain_http);
}

#[test]
fn a_reset_in_the_handshake_is_not_silence() {
    let result = probe_tcp(|mut stream| stream.read(&mut [0]).map(|_| rig::reset(stream)));
    assert_found(&result, Verdict::NotReady, "L6RSP", "closed the connection");
}

#[test]
fn garbage_inside_tls_is_not_ready() {
    let result = probe_tls(|client| client.write_all(b"\x00\x1b[2J\r\n\r\n"));
    assert_found(&result, Verdict::NotReady, "L7RSP", "no valid answer");
}

#[test]
fn a_dripping_reply_ends_at_the_timeout() {
    let result = probe_tls(|client| {
        client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n")?;
        loop {
            client.write_all(b".")?;
            sleep(Duration::from_millis(100));
        }
    });
    assert_found(&result, Verdict::NotReady, "L7TOUT", "no full answer");
}

#[test]
fn an_endless_head_or_body_ends_at_the_limit() {
    fn flood(client: &mut dyn Write, start: &[u8]) -> io::Result<()> {
        client.write_all(start)?;
        (0..64).try_for_each(|_| client.write_all(&[b'x'; MAX_REPLY_BYTES]))
    }
    let head = probe_tls(|client| flood(client, b"HTTP/1.1 200 OK\r\nX: "));
    assert_found(&head, Verdict::NotReady, "L7RSP", "too large");
    let body = probe_tls(|client| flood(client, b"HTTP/1.1 200 OK\r\n\r\n"));
    assert_found(&body, Verdict::NotReady, "L7RSP", "limit of 64 KiB");
}

#[test]
fn a_ca_file_verifies_the_chain_and_the_name() {
    let (host, files) = (rig::lone_host(), Scratch::new());
    let ca_file = Some(files.write("ca.crt", lab::ca().pem().replace('\n', "\r\n")));
    let settings = HealthCheck {
        ca_file,
        kind: CheckKind::Tls,
        ..patient()
    };
    for (name, expires, verdict) in [
        ("kubernetes", 2999, Verdict::Ready),
        ("127.0.1.1", 2999, Verdict::Ready),
        ("other.example", 2999, Verdict::NotReady),
        ("kubernetes", 2001, Verdict::NotReady),
    ] {
        let mut params = rcgen::CertificateParams::new([name.into()]).unwrap();
        params.not_after = rcgen::date_time_ymd(expires, 1, 1);
        let _server = tls_server(&host, lab::ca().sign(&params).server_config(), |_| Ok(()));
        let result = probe(&host, &settings);
        assert_eq!(result.verdict, verdict, "{}", result.reason);
        assert_eq!(
            result.certificate_expiry(),
            Some(params.not_after.unix_timestamp())
        );
    }
}

#[test]
fn a_client_certificate_is_presented() {
    let (host, files, client) = (rig::lone_host(), Scratch::new(), lab::ca().administrator());
    let plain = lab::ca().server(["localhost"]).server_config();
    let mut roots = RootCertStore::empty();
    let ca = PemObject::from_pem_slice(lab::ca().pem().as_bytes());
    roots.add(ca.unwrap()).unwrap();
    let provider = plain.crypto_provider();
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let demanding = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier.build().unwrap())
        .with_cert_resolver(plain.cert_resolver.clone());
    let _server = tls_server(&host, demanding.into(), |client| {
        client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
    });
    assert_eq!(probe(&host, &patient()).verdict, Verdict::NotReady);
    let settings = HealthCheck {
        cert_file: Some(files.write("client.crt", client.certificate.pem())),
        key_file: Some(files.write("client.key", client.key.serialize_pem())),
        ..patient()
    };
    assert_found(&probe(&host, &settings), Verdict::Ready, "L7OK", "200");
}

#[test]
fn unusable_certificate_files_are_named() {
    let files = Scratch::new();
    let certificate = files.write("crt", lab::ca().administrator().certificate.pem());
    let other_key = files.write("key", lab::ca().administrator().key.serialize_pem());
    let missing = files.path().join("missing");
    for (ca, key, words) in [
        (&missing, &other_key, "cannot read `healthCheck.caFile`"),
        (
            &other_key,
            &other_key,
            "`healthCheck.caFile` holds no readable certificate",
        ),
        (
            &certificate,
            &certificate,
            "`healthCheck.keyFile` holds no private key",
        ),
        (&certificate, &other_key, "does not fit `certFile`"),
    ] {
        let settings = HealthCheck {
            ca_file: Some(ca.clone()),
            cert_file: Some(certificate.clone()),
            key_file: Some(key.clone()),
            ..patient()
        };
        let error = Prober::new(&settings).err().unwrap().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn certificates_from_real_kubeadm_verify_at_any_address() {
    let (host, files) = (rig::lone_host(), Scratch::new());
    let kubeadm = lab::kubernetes_program(lab::KUBERNETES, "kubeadm");
    let version = host.exec(&kubeadm, &["version", "-oshort"]);
    let config = format!(
        "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\n\
         localAPIEndpoint: {{advertiseAddress: 192.0.2.11}}\nnodeRegistration: {{name: cp1}}\n---\n\
         apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n\
         certificatesDir: {:?}\nkubernetesVersion: {version}",
        files.path()
    );
    let config = format!("--config={}", files.write("kubeadm.yaml", config).display());
    for part in ["ca", "apiserver", "apiserver-kubelet-client"] {
        host.exec(&kubeadm, &["init", "phase", "certs", part, &config]);
    }
    let file = |name: &str| files.path().join(name);
    let server = ServerConfig::builder_with_provider(kubeha_lb::crypto::provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![PemObject::from_pem_file(file("apiserver.crt")).unwrap()],
            PemObject::from_pem_file(file("apiserver.key")).unwrap(),
        );
    let _server = tls_server(&host, server.unwrap().into(), |_| Ok(()));
    let settings = HealthCheck {
        kind: CheckKind::Tls,
        ca_file: Some(file("ca.crt")),
        cert_file: Some(file("apiserver-kubelet-client.crt")),
        key_file: Some(file("apiserver-kubelet-client.key")),
        ..patient()
    };
    assert_found(
        &probe(&host, &settings),
        Verdict::Ready,
        "L6OK",
        "handshake",
    );
}
