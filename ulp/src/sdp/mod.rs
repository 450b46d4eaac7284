//! The sdp layer.
