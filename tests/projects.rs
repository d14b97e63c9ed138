//! A project as it stands, on hosts that share no files with the submitter.

mod words;

use crate::support::{Finished, Lab, Pool};

/// `gleaner run` on the pool's hosts.
fn run_on(pool: &Pool, lab: &Lab, arguments: &[&str]) -> Finished {
    let flags = pool.flags();
    lab.run(&[&["run"], &flags.each_ref().map(String::as_str)[..], arguments].concat())
}
