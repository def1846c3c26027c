//! A status as haproxy's statistics CSV: the same columns in the same order, up to `algo`.
//! A column that has no meaning here is empty.

use std::collections::HashMap;

use super::proxy::Proxy;
use crate::config::{Balance, Config};
use crate::model::{AdminState, BackendStatus, Health, Status};
use crate::text::printable;

const COLUMNS: &str = "pxname,svname,qcur,qmax,scur,smax,slim,stot,bin,bout,dreq,dresp,ereq,econ,\
    eresp,wretr,wredis,status,weight,act,bck,chkfail,chkdown,lastchg,downtime,qlimit,pid,iid,sid,\
    throttle,lbtot,tracked,type,rate,rate_lim,rate_max,check_status,check_code,check_duration,\
    hrsp_1xx,hrsp_2xx,hrsp_3xx,hrsp_4xx,hrsp_5xx,hrsp_other,hanafail,req_rate,req_rate_max,req_tot,\
    cli_abrt,srv_abrt,comp_in,comp_out,comp_byp,comp_rsp,lastsess,last_chk,last_agt,qtime,ctime,\
    rtime,ttime,agent_status,agent_code,agent_duration,check_desc,agent_desc,check_rise,check_fall,\
    check_health,agent_rise,agent_fall,agent_health,addr,cookie,mode,algo";

/// Which rows to print.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rows {
    pub frontend: bool,
    pub backend: bool,
    pub servers: bool,
    /// Servers are numbered from 1, in the config's order.
    pub server_id: Option<usize>,
}

impl Rows {
    pub const ALL: Self = Self {
        frontend: true,
        backend: true,
        servers: true,
        server_id: None,
    };
}

pub fn render(proxies: &[Proxy], rows: Rows) -> String {
    let mut text = format!("# {COLUMNS},\n");
    for proxy in proxies {
        let (status, config) = (&proxy.status, &proxy.config);
        let line = |row: Row| row.set("pxname", &proxy.name).set("iid", proxy.id).line();
        if rows.frontend {
            let state = if proxy.is_open { "OPEN" } else { "STOP" };
            text += &line(frontend_row(status).set("status", state));
        }
        for (id, backend) in (1..).zip(&status.backends) {
            if rows.servers && rows.server_id.is_none_or(|wanted| wanted == id) {
                text += &line(server_row(id, backend, config));
            }
        }
        if rows.backend {
            text += &line(backend_row(status, config));
        }
    }
    text
}

fn frontend_row(status: &Status) -> Row {
    let frontend = &status.frontend;
    Row::new("FRONTEND", 0, 0)
        .set("scur", frontend.connections)
        .set("smax", frontend.connections_peak)
        .set("slim", frontend.connections_limit)
        .set("stot", frontend.connections_total)
        .set("bin", sum(status, |b| b.bytes_to_backend))
        .set("bout", sum(status, |b| b.bytes_from_backend))
}

fn server_row(id: usize, backend: &BackendStatus, config: &Config) -> Row {
    let check = &backend.check;
    let failed = check
        .results
        .iter()
        .filter(|(result, _)| *result != "ready");
    let code = match backend.health {
        Health::Unchecked => "INI",
        _ => &check.code,
    };
    Row::new(&backend.name, 2, id)
        .set("scur", backend.connections)
        .set("smax", backend.connections_peak)
        .maybe("slim", backend.connections_limit)
        .set("stot", backend.connections_total)
        .set("bin", backend.bytes_to_backend)
        .set("bout", backend.bytes_from_backend)
        .set("econ", backend.connect_errors.values().sum::<u64>())
        .set("wredis", backend.retries)
        .set("status", server_status(backend, config))
        .set("weight", backend.weight)
        .set("act", u8::from(!backend.backup))
        .set("bck", u8::from(backend.backup))
        .set("chkfail", failed.map(|(_, count)| count).sum::<u64>())
        .set("chkdown", check.times_down)
        .set("lastchg", check.seconds_since_change)
        .set("downtime", check.seconds_down)
        .set("lbtot", backend.connections_total)
        .set("check_status", code)
        .maybe("check_code", check.http_status)
        .set("check_duration", (check.duration_seconds * 1000.0) as u64)
        .set("last_chk", &check.reason)
        .set("check_rise", config.health_check.rise)
        .set("check_fall", config.health_check.fall)
        .set(
            "addr",
            backend
                .resolved
                .map_or(backend.address.clone(), |a| a.to_string()),
        )
}

/// `UP 2/3` has two failures left of `fall`; `DOWN 1/2` has made one pass of `rise`.
fn server_status(backend: &BackendStatus, config: &Config) -> String {
    let (rise, fall) = (config.health_check.rise, config.health_check.fall);
    let (streak, is_up) = (backend.check.streak, backend.health == Health::Ready);
    let word = match backend.admin_state {
        AdminState::Maintenance => return "MAINT".into(),
        _ if !is_up => "DOWN",
        AdminState::Drain => "DRAIN",
        AdminState::Enabled => "UP",
    };
    // A backend that is down can also be on its way to the other kind of failure.
    let is_passing = backend.check.code.contains("OK");
    match streak {
        1.. if is_up => format!("{word} {}/{fall}", fall.saturating_sub(streak)),
        1.. if is_passing => format!("{word} {streak}/{rise}"),
        _ => word.into(),
    }
}

fn backend_row(status: &Status, config: &Config) -> Row {
    let usable = |backup| sum(status, |b| (b.is_usable() && b.backup == backup).into());
    let (active, backups) = (usable(false), usable(true));
    let in_use = |b: &BackendStatus| b.is_usable() && b.backup == (active == 0);
    let algorithm = match config.balance {
        Balance::RoundRobin => "roundrobin",
        Balance::LeastConnections => "leastconn",
        Balance::Source => "source",
    };
    Row::new("BACKEND", 1, 0)
        .set("qcur", status.frontend.queued)
        .set("qmax", status.frontend.queued_peak)
        .set("scur", sum(status, |b| b.connections))
        .set("smax", status.frontend.connections_peak)
        .set("slim", status.frontend.connections_limit)
        .set("stot", sum(status, |b| b.connections_total))
        .set("bin", sum(status, |b| b.bytes_to_backend))
        .set("bout", sum(status, |b| b.bytes_from_backend))
        .set("econ", status.frontend.rejected.values().sum::<u64>())
        .set("wredis", sum(status, |b| b.retries))
        .set("status", if active + backups > 0 { "UP" } else { "DOWN" })
        .set(
            "weight",
            sum(status, |b| if in_use(b) { b.weight.into() } else { 0 }),
        )
        .set("act", active)
        .set("bck", backups)
        .set("lbtot", sum(status, |b| b.connections_total))
        .set("algo", algorithm)
}

fn sum(status: &Status, figure: impl Fn(&BackendStatus) -> u64) -> u64 {
    status.backends.iter().map(figure).sum()
}

struct Row(HashMap<&'static str, String>);

impl Row {
    fn new(name: &str, kind: u8, id: usize) -> Self {
        Self(HashMap::new())
            .set("svname", name)
            .set("pid", 1)
            .set("sid", id)
            .set("type", kind)
            .set("mode", "tcp")
    }

    fn set(mut self, column: &'static str, value: impl ToString) -> Self {
        debug_assert!(COLUMNS.split(',').any(|known| known == column), "{column}");
        self.0.insert(column, cell(&value.to_string()));
        self
    }

    fn maybe(self, column: &'static str, value: Option<impl ToString>) -> Self {
        self.set(
            column,
            value.map(|value| value.to_string()).unwrap_or_default(),
        )
    }

    fn line(&self) -> String {
        let cells = COLUMNS
            .split(',')
            .map(|column| self.0.get(column).map_or("", String::as_str));
        cells.collect::<Vec<_>>().join(",") + ",\n"
    }
}

/// Puts an apostrophe before whatever a spreadsheet would run. A cell may also start after a
/// separator inside the text, since many locales split on `;` and so miss our quotes.
fn cell(text: &str) -> String {
    let mut safe = String::new();
    let mut at_start = true;
    for c in printable(text).chars() {
        if at_start && matches!(c, '=' | '+' | '-' | '@' | '＝' | '＋' | '－' | '＠') {
            safe.push('\'');
        }
        safe.push(c);
        at_start = matches!(c, ';' | ',') || at_start && (c.is_whitespace() || c == '"');
    }
    match safe.contains([',', '"']) {
        true => format!("\"{}\"", safe.replace('"', "\"\"")),
        false => safe,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_become_a_formula_or_another_cell() {
        for (text, expected) in [
            ("cp-1", "cp-1"),
            ("=1+1", "'=1+1"),
            (" @x", " '@x"),
            ("-2;+3", "'-2;'+3"),
            ("\"=1\",=2", "\"\"\"'=1\"\",'=2\""),
            ("a\r\n=1", "a\\r\\n=1"),
        ] {
            assert_eq!(cell(text), expected);
        }
    }

    #[test]
    fn a_change_under_way_is_counted_as_haproxy_does() {
        let status = |health, admin_state, streak, code: &str| {
            let mut backend = BackendStatus {
                health,
                admin_state,
                ..BackendStatus::default()
            };
            (backend.check.streak, backend.check.code) = (streak, code.into());
            server_status(&backend, &Config::default())
        };
        assert_eq!(
            status(Health::Ready, AdminState::Enabled, 1, "L4CON"),
            "UP 2/3"
        );
        assert_eq!(
            status(Health::Silent, AdminState::Enabled, 1, "L7OK"),
            "DOWN 1/2"
        );
        assert_eq!(
            status(Health::Silent, AdminState::Enabled, 1, "L7STS"),
            "DOWN"
        );
        assert_eq!(
            status(Health::Silent, AdminState::Drain, 0, "L4TOUT"),
            "DOWN"
        );
        assert_eq!(status(Health::Ready, AdminState::Drain, 0, "L7OK"), "DRAIN");
    }
}
