//! Why a connection was refused.

use core::fmt;

/// The reason that a REJ gives. A peer may send one that has no name here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct RejectReason(pub u16);

macro_rules! reasons {
    ($($name:ident = $code:literal, $text:literal;)*) => {
        impl RejectReason {
            $(#[doc = concat!("Reason ", $code, ": ", $text, ".")]
            pub const $name: Self = Self($code);)*
        }

        impl fmt::Display for RejectReason {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self.0 {
                    $($code => f.write_str($text),)*
                    code => write!(f, "reason {code}"),
                }
            }
        }
    };
}

reasons! {
    NO_QP = 1, "no queue pair is available";
    NO_RESOURCES = 3, "no resources are available";
    TIMEOUT = 4, "the peer gave up waiting";
    UNSUPPORTED = 5, "the request is not supported";
    INVALID_COMMUNICATION_ID = 6, "unknown communication ID";
    INVALID_SERVICE = 8, "nothing listens for that service";
    INVALID_TRANSPORT = 9, "wrong transport";
    STALE_CONNECTION = 10, "the queue pair is still connected";
    INVALID_GID = 12, "wrong GID";
    INVALID_LID = 13, "wrong LID";
    PORT_AND_CM_REDIRECT = 24, "redirected to another port and manager";
    PORT_REDIRECT = 25, "redirected to another port";
    INVALID_MTU = 26, "the path MTU is not supported";
    TOO_FEW_RESPONDER_RESOURCES = 27, "too few responder resources";
    CONSUMER = 28, "refused by the application";
    INVALID_CLASS_VERSION = 31, "the class version is not supported";
}
