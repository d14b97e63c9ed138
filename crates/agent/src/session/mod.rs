//! The agent's session with the service, which outlives any one connection and even the agent.
//!
//! A connection comes in through `listener`. [`serve`] greets it and reads its messages, `requests` answers its calls,
//! and `outbox` writes to it. `record` and `spool` keep on disk what a later agent of the session needs.

mod listener;
mod outbox;
mod record;
mod requests;
mod spool;

use std::fs::File;
use std::io::{self, BufReader, ErrorKind};
use std::sync::Arc;

use gleaner_protocol::{Frame, Hello, ToAgent};
pub use listener::attach;
pub(crate) use listener::{AttachedService, Listener};
pub(crate) use outbox::{Outbox, Outgoing, PendingUpdate};
pub(crate) use record::{AgentRecord, SESSION_VARIABLE};
pub(crate) use spool::AttemptResult;

use crate::agent::Agent;
use crate::diagnostics::warn_of;
use crate::main_loop::Wakeup;

/// Makes these streams the agent's one connection.
fn serve(agent: &Arc<Agent>, hello: &Hello, client: AttachedService, input: File, output: File) -> io::Result<()> {
    let mut state = agent.state();
    if state.is_shutting_down() {
        // The client tries again, and starts a new agent.
        return Ok(());
    }
    let number = state.connect(hello, Outbox::start(output)?, client);
    agent.spawn(move |agent| read_messages(agent, number, input))
}

/// Handles the messages of the connection with this number, until it ends or another replaces it.
fn read_messages(agent: &Arc<Agent>, number: u64, input: File) {
    let mut input = BufReader::with_capacity(1 << 16, input);
    loop {
        let frame = Frame::read(&mut input);
        let mut state = agent.state();
        // What an old connection still says would contradict what the new one was told.
        let Some(outbox) = state.link().outbox_of(number).cloned() else { return };
        let Frame { message, data } = match frame {
            Ok(frame) => frame,
            Err(error) => {
                if error.kind() != ErrorKind::UnexpectedEof {
                    warn_of("cannot read from the service", &error);
                }
                state.hang_up();
                agent.start_due(&mut state);
                return agent.wake(Wakeup::Recheck);
            }
        };
        state.note_contact();
        match message {
            ToAgent::Heartbeat => {}
            ToAgent::Demand(demand) => {
                if let Some(pilots) = state.pilots_mut() {
                    pilots.set_demand(demand);
                }
            }
            ToAgent::Configure(config) => agent.configure(&mut state, config),
            ToAgent::Queue(order, urgency) => state.enqueue(*order, urgency),
            ToAgent::Instruct(instruction) => state.apply_instruction(instruction),
            ToAgent::Limit(id, timeouts) => {
                state.set_timeouts(id, timeouts);
                agent.wake(Wakeup::Recheck);
            }
            ToAgent::Forget(id, keep) => state.forget(id, keep),
            ToAgent::Dismiss => {
                state.dismiss();
                agent.wake(Wakeup::Recheck);
            }
            ToAgent::Call(id, request) => requests::start(agent, id, request, data, &outbox),
        }
        agent.start_due(&mut state);
    }
}
