//! What validation finds, before it is placed in the file.

/// A problem with the setting at `path`, such as `nodes[1].address`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    pub path: String,
    pub cause: String,
    pub fix: String,
    pub is_error: bool,
}

impl Fault {
    pub fn error(
        path: impl Into<String>,
        cause: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            path: path.into(),
            cause: cause.into(),
            fix: fix.into(),
            is_error: true,
        }
    }

    pub fn warning(
        path: impl Into<String>,
        cause: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            is_error: false,
            ..Self::error(path, cause, fix)
        }
    }
}
