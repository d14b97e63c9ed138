//! Commands that say what would happen, and need no service for it. Start at [`forecast::forecast`].

pub(crate) mod backtest;
pub(crate) mod check;
pub(crate) mod forecast;
pub(super) mod preview;
pub(crate) mod simulate;
