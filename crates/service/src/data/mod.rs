//! Moves tasks' inputs to hosts and their outputs back.

pub(crate) mod cached_inputs;
pub(crate) mod fetch;
pub(crate) mod flush;
pub(crate) mod footprint;
pub(crate) mod gather;
pub(crate) mod host_cache;
pub(crate) mod in_place;
pub(crate) mod inputs;
pub(crate) mod intermediates;
pub(crate) mod links;
pub(crate) mod outgrown;
pub(crate) mod parking;
pub(crate) mod project;
pub(crate) mod publish;
pub(crate) mod relay;
pub(crate) mod residents;
pub(crate) mod scratch;
pub(crate) mod set_aside;
pub(crate) mod virtual_environments;
