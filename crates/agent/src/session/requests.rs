//! Answers the service's calls. None runs on the thread that reads the connection.

use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use gleaner_model::{Subject, SweepId};
use gleaner_protocol::{RemoteError, Request, SweepSetup, VISIBLE_GPUS, observe};

use super::outbox::{Answer, Outbox, Outgoing};
use super::record::close_workspace;
use crate::agent::Agent;
use crate::batch;
use crate::files::{self, cache, snapshots};
use crate::platform::{KILL_GRACE, POLL_INTERVAL, shell};
use crate::run::TaskEnvironment;

/// Starts work on the call with this number. `data` came in its frame.
pub(super) fn start(agent: &Arc<Agent>, id: u64, request: Request, data: Vec<u8>, outbox: &Outbox) {
    // Quick work on files is done in order, after what was asked before. Anything else may take minutes.
    let is_quick =
        matches!(request, Request::Read { .. } | Request::Write { .. } | Request::Move { .. } | Request::Remove(_));
    let own_outbox = outbox.clone();
    let work = move |agent: &Arc<Agent>| own_outbox.send(Outgoing::Answer(id, answer(agent, request, &data)));
    if is_quick {
        let own = agent.clone();
        agent.files().run(move || work(&own));
    } else if let Err(error) = agent.spawn(work) {
        outbox.send(Outgoing::Answer(id, Err(RemoteError::io("cannot start a thread", &error))));
    }
}

fn answer(agent: &Agent, request: Request, data: &[u8]) -> Result<Answer, RemoteError> {
    let mut answer = Answer::default();
    match request {
        Request::Execute(script) => answer.lines = lines_of(&shell::execute(&script, None)?),
        Request::RunAfterSetup(sweep, command) => {
            let given = sweep.environment.as_ref();
            let variables = given.map(|given| given.iter().map(|(name, value)| (name.into(), value.into())).collect());
            answer.lines = lines_of(&shell::execute(&sweep.script_for(&command), variables.as_ref())?);
        }
        Request::Admit(setup) => answer.lines = admit(agent, setup)?,
        Request::Inspect(setup, subjects) => answer.lines = inspect(agent, &setup, &subjects)?,
        Request::VisibleGpus(sweep) => {
            let list = agent.state().environment(sweep).and_then(|environment| environment.variable(VISIBLE_GPUS));
            answer.lines.extend(list.map(|list| list.to_string_lossy().into_owned()));
        }
        Request::TransfersFiles => answer.lines.extend(batch::transfers_files(agent).then(|| "yes".into())),
        Request::Release(sweep) => release(agent, sweep),
        Request::Claim(file) => answer.lines.extend(cache::claim(&file)?.map(|length| length.to_string())),
        Request::Seal(file) => answer.lines.extend(cache::seal(&file)?.map(|length| length.to_string())),
        Request::Assemble(assembly) => {
            answer.lines =
                snapshots::assemble(&assembly).map_err(|error| RemoteError::io(&assembly.snapshot, &error))?;
        }
        Request::Unpack { pack, files } => {
            snapshots::unpack(pack.as_ref(), &files).map_err(|error| RemoteError::io(&pack, &error))?;
        }
        Request::Sums(paths) => answer.lines = cache::hashes(&paths)?,
        Request::Read { path, offset } => {
            answer.data = files::read_piece(&path, offset).map_err(|error| RemoteError::io(&path, &error))?;
        }
        Request::Write { path, offset } => {
            files::write_piece(&path, offset, data).map_err(|error| RemoteError::io(&path, &error))?;
        }
        Request::Move { from, to, replace } => {
            files::rename(Path::new(&from), Path::new(&to), replace).map_err(|error| RemoteError::io(&to, &error))?;
        }
        Request::Remove(paths) => {
            for path in paths {
                files::remove(Path::new(&path)).map_err(|error| RemoteError::io(&path, &error))?;
            }
        }
    }
    Ok(answer)
}

fn lines_of(printed: &[u8]) -> Vec<String> {
    String::from_utf8_lossy(printed).lines().map(String::from).collect()
}

/// Runs the sweep's `setup`, and gives those of its programs that the host lacks.
fn admit(agent: &Agent, setup: SweepSetup) -> Result<Vec<String>, RemoteError> {
    let recorded = agent.state().record_mut().add_sweep(setup.sweep, &setup.folder);
    recorded.map_err(|error| RemoteError::io("cannot keep the agent's record", &error))?;
    if agent.state().is_login_host() {
        batch::admit(agent, setup)?;
        return Ok(Vec::new());
    }
    let environment = TaskEnvironment::after_setup(&setup)?;
    let missing = setup.programs.into_iter().filter(|program| environment.lacks(program)).collect();
    agent.state().set_environment(setup.sweep, environment);
    Ok(missing)
}

fn inspect(agent: &Agent, setup: &SweepSetup, subjects: &[Subject]) -> Result<Vec<String>, RemoteError> {
    let admitted = agent.state().environment(setup.sweep);
    let environment = match admitted {
        Some(environment) => environment,
        None => TaskEnvironment::after_setup(setup)?.into(),
    };
    let observations = subjects.iter().map(|subject| observe(subject, &|name| environment.variable(name)));
    observations
        .map(|seen| serde_json::to_string(&seen).map_err(|error| RemoteError::other(error.to_string())))
        .collect()
}

/// Ends what is left of the sweep, and removes its folder.
fn release(agent: &Agent, sweep: SweepId) {
    let began = Instant::now();
    loop {
        let mut state = agent.state();
        let attempts = state.attempts().of_sweep(sweep);
        if attempts.is_empty() || began.elapsed() > 3 * KILL_GRACE {
            break;
        }
        for id in attempts {
            state.forget(id, None);
        }
        drop(state);
        thread::sleep(POLL_INTERVAL);
    }
    batch::release(agent, sweep);
    agent.files().wait_until_idle();
    let folder = agent.state().record().folder_of(sweep).map(String::from);
    if let Some(folder) = folder {
        close_workspace(&folder);
    }
    agent.state().remove_sweep(sweep);
}
