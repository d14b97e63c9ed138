//! What the reports share: tables and clock times (`text`), colours, CSV, Gantt charts and SVG.

pub(crate) mod colour;
pub(crate) mod csv;
pub(crate) mod gantt;
pub(crate) mod svg;
pub(crate) mod text;
