//! The HTTP API as its clients see it.

pub mod documents;
