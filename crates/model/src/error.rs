//! The one error type: what failed, why, and what to do about it.

use std::{fmt, io};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Who has to act. Exit codes and the protocols' failure types derive from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// An option, a schema or the data has to change.
    Invalid,
    /// The credentials are wrong or lack a permission.
    Denied,
    NotFound,
    /// Retries ran out; the same command may work later.
    Transient,
    /// A write was sent and we could not learn whether it landed.
    UnknownOutcome,
    /// The reader of our output went away.
    OutputClosed,
    Failed,
}

#[derive(Clone, Debug)]
pub struct Error {
    pub kind: ErrorKind,
    /// Names the thing and the cause.
    pub message: String,
    pub remedy: Option<String>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string(), remedy: None }
    }

    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn failed(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    /// An I/O failure; `action` reads like "cannot open data.csv".
    pub fn io(action: impl fmt::Display, cause: io::Error) -> Self {
        use io::ErrorKind::*;
        // Our own errors travel through `Read` and `Write` adapters wrapped in an I/O error.
        let cause = match cause.downcast::<Self>() {
            Ok(ours) => return ours,
            Err(cause) => cause,
        };
        let kind = match cause.kind() {
            BrokenPipe => ErrorKind::OutputClosed,
            NotFound => ErrorKind::NotFound,
            PermissionDenied | ReadOnlyFilesystem => ErrorKind::Denied,
            InvalidData | InvalidInput | UnexpectedEof | IsADirectory | NotADirectory | AlreadyExists => {
                ErrorKind::Invalid
            }
            _ => ErrorKind::Failed,
        };
        // People paste a config where its path belongs, with the secrets in it.
        let action = action.to_string();
        if let Some((before, _)) = action.split_once('{').filter(|(_, rest)| rest.trim_start().starts_with('"')) {
            return Self::invalid(format!("{before}{{...}}: this looks like a file's contents"))
                .remedy("give its path");
        }
        let error = Self::new(kind, format!("{action}: {cause}"));
        match cause.kind() {
            StorageFull => error.remedy("free some space and run the command again"),
            InvalidData if cause.to_string().contains("valid UTF-8") => error.remedy("save it as UTF-8"),
            _ => error,
        }
    }

    #[must_use]
    pub fn remedy(mut self, remedy: impl fmt::Display) -> Self {
        self.remedy = Some(remedy.to_string());
        self
    }

    /// Puts the place in front of the message.
    #[must_use]
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }

    /// Whether running again is pointless until the user changes something.
    pub fn needs_user(&self) -> bool {
        matches!(self.kind, ErrorKind::Invalid | ErrorKind::Denied | ErrorKind::NotFound)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.remedy.iter().try_for_each(|remedy| write!(f, " ({remedy})"))
    }
}

impl std::error::Error for Error {}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::failed(error)
    }
}
