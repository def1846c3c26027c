//! The wall clock, for certificates' dates and for what is stored.

pub fn seconds_since_1970() -> i64 {
    let elapsed = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    elapsed.as_secs().cast_signed()
}

pub fn now_in_rfc3339() -> String {
    let now = std::time::SystemTime::now().max(std::time::UNIX_EPOCH);
    humantime::format_rfc3339_seconds(now).to_string()
}
