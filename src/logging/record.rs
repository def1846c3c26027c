//! One log entry, as a line of text or of JSON.

use std::fmt::{self, Write};
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};
use tracing::field::{Field, Visit};
use tracing::{Event, Level};

use super::ACCESS_TARGET;
use crate::config::LogFormat;
use crate::model::LogEvent;
use crate::text::printable;

/// A longer message or field is cut short.
const MAX_TEXT_BYTES: usize = 4096;

pub struct Record {
    time: String,
    level: Level,
    is_access: bool,
    message: String,
    fields: Vec<(&'static str, Value)>,
}

impl Record {
    pub fn of(event: &Event, now: SystemTime) -> Self {
        let mut record = Self {
            level: *event.metadata().level(),
            is_access: event.metadata().target() == ACCESS_TARGET,
            ..Self::warning(String::new(), now)
        };
        event.record(&mut record);
        match super::scope::port() {
            Some(port) if record.is_access => record.fields.push(("port", port.into())),
            Some(port) => record.message.insert_str(0, &format!("port {port}: ")),
            None => {}
        }
        record
    }

    pub fn warning(message: String, now: SystemTime) -> Self {
        Self {
            // The formatter panics on a clock that was set to before 1970.
            time: humantime::format_rfc3339_millis(now.max(UNIX_EPOCH)).to_string(),
            level: Level::WARN,
            is_access: false,
            message,
            fields: Vec::new(),
        }
    }

    pub fn to_event(&self) -> LogEvent {
        LogEvent {
            time: self.time.clone(),
            level: self.level.as_str().to_ascii_lowercase(),
            message: printable(&self.message),
        }
    }

    pub fn to_line(&self, format: LogFormat) -> String {
        match format {
            LogFormat::Text if self.is_access => {
                format!("{} ACCESS {}\n", self.time, self.sentence())
            }
            LogFormat::Text => format!("{} {:<5} {}\n", self.time, self.level, self.sentence()),
            LogFormat::Json => {
                let mut object = json!({
                    "time": self.time,
                    "level": self.level.as_str().to_ascii_lowercase(),
                    "kind": if self.is_access { "access" } else { "event" },
                    "message": self.message,
                });
                for (name, value) in &self.fields {
                    if object.get(name).is_none() {
                        object[name] = value.clone();
                    }
                }
                format!("{object}\n")
            }
        }
    }

    fn sentence(&self) -> String {
        let is_word = |text: &str| !text.is_empty() && !text.contains([' ', '"', '=']);
        let mut sentence = self.message.clone();
        for (name, value) in &self.fields {
            let _ = match value {
                Value::String(text) if is_word(text) => write!(sentence, " {name}={text}"),
                _ => write!(sentence, " {name}={value}"),
            };
        }
        printable(sentence.trim_start())
    }
}

impl Visit for Record {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        let mut text = value[..value.floor_char_boundary(MAX_TEXT_BYTES)].to_owned();
        if text.len() < value.len() {
            text.push_str("...");
        }
        match field.name() {
            "message" => self.message = text,
            name => self.fields.push((name, text.into())),
        }
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.fields.push((field.name(), value.into()));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.fields.push((field.name(), value.into()));
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.fields.push((field.name(), value.into()));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.fields.push((field.name(), value.into()));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_message_cannot_forge_a_line() {
        let mut record = Record::warning("a\nb\x1b[2J\u{202e}é".into(), UNIX_EPOCH);
        record.fields = vec![("end", "x y=1".into()), ("level", 7.into())];
        assert_eq!(
            record.to_line(LogFormat::Text),
            "1970-01-01T00:00:00.000Z WARN  a\\nb\\u{1b}[2J\\u{202e}é end=\"x y=1\" level=7\n"
        );
        let line = record.to_line(LogFormat::Json);
        assert_eq!(line.lines().count(), 1);
        let json: Value = serde_json::from_str(&line).unwrap();
        assert_eq!(json["message"], record.message);
        assert_eq!(json["level"], "warn");
    }

    #[test]
    fn a_clock_before_1970_is_no_panic() {
        let record = Record::warning(String::new(), UNIX_EPOCH - Duration::from_secs(1));
        assert_eq!(record.time, "1970-01-01T00:00:00.000Z");
    }
}
