//! The HTTP API and the dashboard.
//!
//! Start at `routes`, which has the table of routes. Their handlers only translate: the work is done by
//! `gleaner-service`, and the documents are those of `gleaner-api`. [`serve`] puts the routes on a socket, `guard` says
//! who may use them over TCP, and `web` holds the page.

mod dashboard;
mod error;
mod extract;
mod guard;
mod listen;
mod listeners;
mod openapi;
mod query_keys;
mod routes;
mod web;

use gleaner_home::StatePaths;
pub use listen::{Tcp, serve};
use routes::router;
