//! The wall clock, which certificates' dates go by.

pub fn seconds_since_1970() -> i64 {
    let elapsed = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    elapsed.as_secs().cast_signed()
}
