//! Checks what a client sent, and turns it into a sweep's source and settings.

use std::path::{Path, PathBuf};

use gleaner_api::documents::{Origin, Submission};
use gleaner_home::private_folder;
use gleaner_model::{Environment, Seconds, mirror, normalize};
use gleaner_predict::Predictor;
use gleaner_scheduler::fairshare::SharePolicy;
use gleaner_scheduler::policies::POLICIES;
use gleaner_spec::{ClientLookups, Problem, SourcePart, SweepSource, deadline, quantity, zone_named};
use gleaner_store::SweepSettings;
use jiff::tz::TimeZone;

use crate::sharing::accounts::changed_policy;
use crate::sweeps::webhook::Webhook;
use crate::{ServiceError, Strategy, now};

/// The most seconds that a sweep may ask to be planned for.
const LONGEST_BUDGET: f64 = 600.0;
pub(super) const LONGEST_NAME: usize = 64;
/// The folder of uploaded files for a request that names neither a folder nor its sweep.
const DEFAULT_FOLDER: &str = "default";

/// The part of a sweep's source that one request gave.
pub(crate) struct SubmittedSource {
    part: SourcePart,
    /// Files that came with the request, each as its absolute path and its text.
    texts: Vec<(String, String)>,
    client: Option<ClientLookups>,
    pub(crate) environment: Environment,
}

/// This process's variables, without those that are not UTF-8.
pub fn own_environment() -> Environment {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect()
}

/// Where a client on another machine keeps a sweep's files.
pub fn uploaded_folder(home: &Path, name: &str) -> Result<PathBuf, Problem> {
    check_name(name).map(|()| home.join("folders").join(name))
}

pub(crate) fn check_name(name: &str) -> Result<(), Problem> {
    let is_word = name.starts_with(char::is_alphanumeric)
        && name.chars().all(|letter| letter.is_alphanumeric() || "._-".contains(letter));
    if is_word && name.len() <= LONGEST_NAME && name.parse::<i64>().is_err() {
        return Ok(());
    }
    let advice =
        format!("use up to {LONGEST_NAME} letters, digits, dots, dashes and underscores, and not digits alone");
    Err(Problem::new(format!("`{name}` cannot be a name")).suggest(advice))
}

pub(crate) fn check_environment(environment: Option<Environment>) -> Result<Option<Environment>, Problem> {
    let is_odd =
        |(name, value): &(&String, &String)| name.is_empty() || name.contains(['=', '\0']) || value.contains('\0');
    match environment.iter().flatten().find(is_odd) {
        Some((name, _)) => {
            Err(Problem::new(format!("`{name}` cannot be an environment variable, or cannot have that value"))
                .suggest("give a name with no `=`, and leave NUL out of both"))
        }
        None => Ok(environment),
    }
}

/// The folder that a request's paths are relative to. `name` is the sweep's, and names its folder of uploaded files if
/// the request gives none. A folder of uploaded files need not be there yet.
pub(crate) fn folder_of(origin: &Origin, name: Option<&str>, home: &Path) -> Result<PathBuf, Problem> {
    let given = origin.folder.as_deref().or(name).unwrap_or(DEFAULT_FOLDER);
    let path = match Path::new(given).strip_prefix("~") {
        Ok(rest) => std::env::home_dir().unwrap_or_default().join(rest),
        Err(_) => given.into(),
    };
    if !path.is_absolute() {
        return uploaded_folder(home, given);
    }
    let folder = normalize(&path);
    if !folder.is_dir() {
        let problem = Problem::new(format!("there is no folder {} on the service's machine", folder.display()));
        return Err(problem.suggest("give one that is there"));
    }
    Ok(folder)
}

/// Makes a submission's folder of uploaded files, if it has no other. Checks and previews make none.
pub(crate) fn make_folder(Submission { sweep, name, .. }: &Submission, home: &Path) -> Result<(), ServiceError> {
    let folder = folder_of(sweep, name.as_deref(), home)?;
    if folder.is_dir() {
        return Ok(());
    }
    private_folder(&folder).map_err(|error| ServiceError::Folder(folder, error))
}

/// The zone in which a submission's deadline is read.
pub(crate) fn zone_for_deadline(submission: &Submission, environment: &Environment) -> Result<TimeZone, Problem> {
    let needs_zone = submission.deadline.as_deref().is_some_and(|text| quantity::duration(text).is_err());
    let Some(name) = submission.zone.as_deref().filter(|_| needs_zone) else {
        return Ok(zone_named(environment.get("TZ").map(String::as_str)));
    };
    TimeZone::get(name).or_else(|_| TimeZone::posix(name)).map_err(|_| {
        Problem::new(format!("the service's machine does not know the time zone `{name}`"))
            .suggest("give the deadline as a length of time, such as 8h, or install that zone's data there")
    })
}

/// What a text that came with a request is called. The same text given again is then the same file, and no file that is
/// on disk.
fn label(name: Option<&str>, text: &str) -> Result<String, Problem> {
    let hash = &blake3::hash(text.as_bytes()).to_hex()[..6];
    match name {
        None => Ok(format!("(xml {hash})")),
        Some(name) if name.is_empty() || name.contains(['/', '\0']) => {
            Err(Problem::new(format!("`{name}` cannot name a document")).suggest("give a file's name, with no folder"))
        }
        Some(name) => Ok(format!("{name} ({hash})")),
    }
}

impl SubmittedSource {
    /// `name` is as for [`folder_of`].
    pub(crate) fn of(origin: Origin, name: Option<&str>, home: &Path) -> Result<Self, ServiceError> {
        let folder = folder_of(&origin, name, home)?;
        let Origin { xml, documents, files, flags, texts, environment, client, .. } = origin;
        let given = documents.into_iter().map(|it| (Some(it.name), it.text)).chain(xml.map(|xml| (None, xml)));
        let labelled = given.map(|(name, text)| Ok((label(name.as_deref(), &text)?, text)));
        let inline = labelled.collect::<Result<Vec<_>, Problem>>()?;
        let files = files.into_iter().chain(inline.iter().map(|(name, _)| name.clone())).map(PathBuf::from).collect();
        let texts = texts
            .into_iter()
            .chain(inline)
            .map(|(path, text)| (folder.join(path).display().to_string(), text))
            .collect();
        Ok(Self {
            part: SourcePart { folder, files, flags },
            texts,
            client,
            environment: check_environment(environment)?.unwrap_or_else(own_environment),
        })
    }

    /// Refuses what contradicts the `live` sweep that this is to be added to. A sweep has one value for each variable
    /// and one text for each pipe, so more tasks cannot bring others.
    pub(crate) fn check_against(&self, live: &SweepSource) -> Result<(), Problem> {
        let mut alone = self.add_to(SweepSource::default())?;
        // Loading notes the variables and pipes that are read. Its errors come when the whole sweep is loaded.
        alone.load(&self.environment).ok();
        let Some(what) = live.lookups.contradiction(&alone.lookups) else { return Ok(()) };
        let problem = Problem::new(format!("{what} is not what it was when the sweep was submitted"));
        Err(problem.suggest("write it into a file, or submit under another name"))
    }

    pub(crate) fn add_to(&self, mut source: SweepSource) -> Result<SweepSource, Problem> {
        source.add(self.part.clone());
        if let Some((client, root)) = self.client.as_ref().zip(mirror::root_of(&self.part.folder)) {
            source.lookups.adopt(client, root);
        }
        for (path, text) in &self.texts {
            source.lookups.insert_text(path, text)?;
        }
        Ok(source)
    }
}

/// The settings that the submission asks for. What it does not say stays as in `former`.
pub(crate) fn settings(
    submission: &Submission,
    environment: &Environment,
    former: Option<&SweepSettings>,
) -> Result<SweepSettings, Problem> {
    let choose = |what: &str, given: &Option<String>, known: &[&str], former: Option<&String>| match given {
        Some(name) if !known.contains(&name.as_str()) => {
            Err(Problem::new(format!("there is no {what} `{name}`")).suggest_among(name, known.iter().copied()))
        }
        given => Ok(given.as_ref().or(former).map_or("auto", String::as_str).to_owned()),
    };
    let zone = zone_for_deadline(submission, environment)?;
    let deadline = submission.deadline.as_deref().map(|text| deadline::parse(text, now(), &zone)).transpose()?;
    let deadline = deadline.map(|deadline| now() + deadline).or(former.and_then(|former| former.deadline));
    let budget = submission.budget.or(former.map(|former| former.budget.0)).unwrap_or(Strategy::DEFAULT_BUDGET.0);
    let is_web = |url: &String| Webhook::parse(url).is_some();
    let budget_is_odd = format!("the budget of {budget} s is not between 0 and 10 minutes");
    let mistakes = [
        (!(0.0..=LONGEST_BUDGET).contains(&budget), budget_is_odd.as_str(), "give --budget a time such as 2s"),
        (submission.frugal && deadline.is_none(), "a frugal sweep needs a deadline", "give --deadline too"),
        (submission.pilot == Some(0), "a pilot needs at least one task", "give --pilot 1 or more"),
        (!submission.webhook.iter().all(is_web), "the webhook is not an http or https URL", "begin it with https://"),
    ];
    if let Some((_, message, advice)) = mistakes.into_iter().find(|(applies, ..)| *applies) {
        return Err(Problem::new(message).suggest(advice));
    }
    Ok(SweepSettings {
        policy: choose(
            "policy",
            &submission.policy,
            &POLICIES.map(|policy| policy.name),
            former.map(|former| &former.policy),
        )?,
        model: choose(
            "model",
            &submission.model,
            &Predictor::ALL.map(Predictor::name),
            former.map(|former| &former.model),
        )?,
        budget: Seconds(budget),
        seed: submission.seed.or(former.map(|former| former.seed)).unwrap_or_default(),
        deadline,
        is_frugal: submission.frugal || former.is_some_and(|former| former.is_frugal),
        forced: if submission.force { Some(now()) } else { former.and_then(|former| former.forced) },
        rerun_changed: if submission.reruns_all() { Some(true) } else { submission.rerun_changed },
        reruns_all: submission.reruns_all(),
        is_pilot: submission.pilot.is_some(),
        is_attended: submission.attended && former.is_none_or(|former| former.is_attended),
        more_follow: submission.more_follow,
        notify: submission.notify.clone().or_else(|| former?.notify.clone()),
        webhook: submission.webhook.clone().or_else(|| former?.webhook.clone()),
        max_fails: submission.max_fails.or_else(|| former?.max_fails),
        terms: changed_policy(former.map_or(&SharePolicy::default(), |former| &former.terms), &submission.sharing)?,
    })
}
