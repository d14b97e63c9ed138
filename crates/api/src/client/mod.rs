//! The command's client of the service.
//!
//! [`Client`] names the routes. `connection` gets each request to a service, and `streams` reads the long answers.

mod connection;
mod error;
mod streams;
#[cfg(test)]
mod tests;

use connection::{Connection, document};
pub use error::ClientError;
use gleaner_home::StatePaths;
use reqwest::{Method, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use streams::{EventStream, EventsFrom, LogStream, ReusedStream, SweepEvent};

use crate::LARGEST_PAGE;
use crate::documents::charts::{Dashboard, DashboardWanted};
use crate::documents::{
    Accepted, AccountChange, Clean, Cleaned, Drain, DryRun, HostList, HostsToAdd, Pause, PrintedPage, Queue, Reserve,
    ResultPage, ResultQuery, Retry, Selection, SettingsChange, SharingChange, Submission, Summary, SweepList,
    SweepStatus, TaskDocument, TaskPage, TaskState, Why,
};

const NO_QUERY: &[(&str, &str); 0] = &[];

/// Which of a task's logs is wanted.
#[derive(Serialize)]
pub struct LogOptions {
    pub stream: OutputStream,
    /// By default, the attempt that runs or that settled the task.
    pub attempt: Option<u64>,
    /// Go on until the task is over.
    pub follow: bool,
    /// The bytes to leave out at the start.
    pub from: Option<u64>,
    /// Of a divisible load, only what is joined of this edition is wanted.
    pub edition: Option<u64>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OutputStream {
    Stdout,
    Stderr,
}

/// How the service is to write a forecast or a plan.
#[derive(Serialize)]
pub struct PredictionOptions<'a> {
    /// `json`, `text`, for a forecast `full`, or for a plan `svg`.
    pub format: &'a str,
    pub columns: usize,
    /// As the variable `TZ` would name it.
    pub zone: Option<String>,
    /// For a live sweep: a deadline to use in place of its own.
    pub deadline: Option<&'a str>,
    /// Asks for a forecast's what-if answers.
    pub confidence: Option<f64>,
}

/// A request starts a service if none runs, unless it is to shut one down. A `sweep` is a name or a number.
pub struct Client {
    connection: Connection,
}

impl Client {
    /// A service that has to be started is this same program, with `verbosity` times `-v`.
    pub fn new(paths: StatePaths, verbosity: u8) -> Result<Self, ClientError> {
        Ok(Self { connection: Connection::new(paths, verbosity)? })
    }

    pub async fn is_running(&self) -> bool {
        self.connection.is_running().await
    }

    /// Returns once the service has gone. False if none was running.
    pub async fn shut_down(&self) -> bool {
        self.connection.shut_down(false).await
    }

    /// Stops a service that was started on demand and has nothing left to do.
    pub async fn shut_down_if_idle(&self) {
        self.connection.shut_down(true).await;
    }

    pub async fn clean(&self, request: &Clean) -> Result<Cleaned, ClientError> {
        self.post(&["clean"], request).await
    }

    pub async fn open_dashboard(&self, port: Option<u16>) -> Result<Dashboard, ClientError> {
        self.post(&["dashboard"], &DashboardWanted { port }).await
    }

    // Sweeps

    pub async fn submit(&self, submission: &Submission) -> Result<Accepted, ClientError> {
        self.post(&["sweeps"], submission).await
    }

    pub async fn dry_run(&self, submission: &Submission) -> Result<DryRun, ClientError> {
        self.post(&["dry-run"], submission).await
    }

    /// The live sweeps, and the latest `over` of those that have ended.
    pub async fn sweeps(&self, over: u32) -> Result<SweepList, ClientError> {
        self.get(&["sweeps"], &[("over", over)]).await
    }

    /// The latest sweep of that folder or else of the nearest above it that has any, as a list of one or none.
    pub async fn latest_sweep_in(&self, folder: &str) -> Result<SweepList, ClientError> {
        self.get(&["sweeps"], &[("latest_in", folder)]).await
    }

    pub async fn sweep(&self, sweep: &str) -> Result<SweepStatus, ClientError> {
        self.get(&["sweeps", sweep], NO_QUERY).await
    }

    pub async fn summary(&self, sweep: &str) -> Result<Summary, ClientError> {
        self.get(&["sweeps", sweep, "summary"], NO_QUERY).await
    }

    pub fn events<'a>(&'a self, sweep: &'a str, from: EventsFrom) -> EventStream<'a> {
        EventStream::new(&self.connection, sweep, from)
    }

    pub async fn forecast(&self, sweep: &str, options: &PredictionOptions<'_>) -> Result<String, ClientError> {
        self.get_text(&["sweeps", sweep, "forecast"], options).await
    }

    /// The forecast of a sweep that is not submitted, among the live ones.
    pub async fn preview(
        &self,
        submission: &Submission,
        options: &PredictionOptions<'_>,
    ) -> Result<Value, ClientError> {
        document(self.connection.send(self.connection.json_post(&["forecast"], submission)?.query(options)).await?)
            .await
    }

    pub async fn plan(&self, sweep: &str, options: &PredictionOptions<'_>) -> Result<String, ClientError> {
        self.get_text(&["sweeps", sweep, "plan"], options).await
    }

    /// The sweep as one HTML file.
    pub async fn report(&self, sweep: &str) -> Result<String, ClientError> {
        self.get_text(&["sweeps", sweep, "report"], NO_QUERY).await
    }

    pub async fn pause(&self, sweep: &str, request: &Pause) -> Result<SweepStatus, ClientError> {
        self.post(&["sweeps", sweep, "pause"], request).await
    }

    pub async fn resume(&self, sweep: &str) -> Result<SweepStatus, ClientError> {
        self.call(Method::POST, &["sweeps", sweep, "resume"]).await
    }

    pub async fn cancel(&self, sweep: &str, selection: &Selection) -> Result<SweepStatus, ClientError> {
        self.post(&["sweeps", sweep, "cancel"], selection).await
    }

    pub async fn retry(&self, sweep: &str, request: &Retry) -> Result<Accepted, ClientError> {
        self.post(&["sweeps", sweep, "retry"], request).await
    }

    pub async fn change_settings(&self, sweep: &str, change: &SettingsChange) -> Result<Accepted, ClientError> {
        self.post(&["sweeps", sweep, "settings"], change).await
    }

    pub async fn forget(&self, sweep: &str) -> Result<(), ClientError> {
        self.connection.send(self.connection.request(Method::DELETE, &["sweeps", sweep])).await?;
        Ok(())
    }

    // Tasks

    pub async fn task(&self, sweep: &str, task: &str) -> Result<TaskDocument, ClientError> {
        self.get(&["sweeps", sweep, "tasks", task], NO_QUERY).await
    }

    /// Every page of the selected tasks, joined into one. With no `states`, they may be in any.
    pub async fn tasks(
        &self,
        sweep: &str,
        selection: &Selection,
        states: &[TaskState],
    ) -> Result<TaskPage, ClientError> {
        let path = ["sweeps", sweep, "tasks"];
        let mut query = selection_query(selection);
        query.extend(states.iter().map(|state| ("state", state.to_string())));
        let mut whole: TaskPage = self.get_page(&path, &query, 0).await?;
        while let Some(offset) = whole.next {
            let page: TaskPage = self.get_page(&path, &query, offset).await?;
            whole.tasks.extend(page.tasks);
            whole.next = page.next;
        }
        // Tasks can change their state between two pages.
        whole.total = whole.tasks.len();
        Ok(whole)
    }

    /// Every page of the selected tasks' results, joined into one.
    pub async fn results(
        &self,
        sweep: &str,
        selection: &Selection,
        wanted: &ResultQuery,
    ) -> Result<ResultPage, ClientError> {
        let path = ["sweeps", sweep, "results"];
        let mut query = selection_query(selection);
        for (key, names) in [("value", &wanted.values), ("mean_over", &wanted.mean_over), ("sort", &wanted.sort)] {
            query.extend(names.iter().map(|name| (key, name.clone())));
        }
        let switches =
            [("all_values", wanted.all_values), ("shared_values", wanted.shared_values), ("all", wanted.all)];
        query.extend(switches.map(|(key, is_on)| (key, is_on.to_string())));
        query.extend(wanted.top.map(|top| ("top", top.to_string())));
        let mut whole: ResultPage = self.get_page(&path, &query, 0).await?;
        while let Some(offset) = whole.next {
            whole.append(self.get_page(&path, &query, offset).await?);
        }
        Ok(whole)
    }

    pub async fn why(&self, sweep: &str, selection: &Selection) -> Result<Why, ClientError> {
        self.get(&["sweeps", sweep, "why"], &selection_query(selection)).await
    }

    pub async fn log(&self, sweep: &str, task: &str, options: &LogOptions) -> Result<LogStream, ClientError> {
        self.get_response(&["sweeps", sweep, "tasks", task, "log"], options).await.map(LogStream)
    }

    pub async fn printed(&self, sweep: &str, after: Option<usize>) -> Result<PrintedPage, ClientError> {
        self.get(&["sweeps", sweep, "printed"], &[("after", after)]).await
    }

    pub async fn reused(&self, sweep: &str) -> Result<ReusedStream, ClientError> {
        self.get_response(&["sweeps", sweep, "reused"], NO_QUERY).await.map(ReusedStream::new)
    }

    // Hosts

    pub async fn hosts(&self) -> Result<HostList, ClientError> {
        self.get(&["hosts"], NO_QUERY).await
    }

    pub async fn add_hosts(&self, request: &HostsToAdd) -> Result<HostList, ClientError> {
        self.post(&["hosts"], request).await
    }

    pub async fn remove_host(&self, host: &str) -> Result<HostList, ClientError> {
        self.call(Method::DELETE, &["hosts", host]).await
    }

    pub async fn drain(&self, host: &str, request: &Drain) -> Result<HostList, ClientError> {
        self.post(&["hosts", host, "drain"], request).await
    }

    pub async fn enable(&self, host: &str) -> Result<HostList, ClientError> {
        self.call(Method::POST, &["hosts", host, "enable"]).await
    }

    // Sharing between sweeps

    pub async fn queue(&self) -> Result<Queue, ClientError> {
        self.get(&["queue"], NO_QUERY).await
    }

    pub async fn change_sharing(&self, sweep: &str, change: &SharingChange) -> Result<SweepStatus, ClientError> {
        self.post(&["sweeps", sweep, "sharing"], change).await
    }

    pub async fn change_account(&self, account: &str, change: &AccountChange) -> Result<Queue, ClientError> {
        self.post(&["accounts", account], change).await
    }

    pub async fn remove_account(&self, account: &str) -> Result<Queue, ClientError> {
        self.call(Method::DELETE, &["accounts", account]).await
    }

    pub async fn reserve(&self, host: &str, request: &Reserve) -> Result<Queue, ClientError> {
        self.post(&["hosts", host, "reserve"], request).await
    }

    pub async fn release(&self, host: &str) -> Result<Queue, ClientError> {
        self.call(Method::POST, &["hosts", host, "release"]).await
    }

    // The kinds of request

    async fn get_response(&self, path: &[&str], query: &impl Serialize) -> Result<Response, ClientError> {
        self.connection.send(self.connection.request(Method::GET, path).query(query)).await
    }

    async fn get<T: DeserializeOwned>(&self, path: &[&str], query: &impl Serialize) -> Result<T, ClientError> {
        document(self.get_response(path, query).await?).await
    }

    async fn get_page<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, String)],
        offset: usize,
    ) -> Result<T, ClientError> {
        let paging = [("offset", offset.to_string()), ("limit", LARGEST_PAGE.to_string())];
        self.get(path, &[query, &paging].concat()).await
    }

    async fn get_text(&self, path: &[&str], query: &impl Serialize) -> Result<String, ClientError> {
        self.get_response(path, query).await?.text().await.map_err(ClientError::BrokeOff)
    }

    async fn post<T: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> Result<T, ClientError> {
        document(self.connection.send(self.connection.json_post(path, body)?).await?).await
    }

    /// A request with neither a query nor a body.
    async fn call<T: DeserializeOwned>(&self, method: Method, path: &[&str]) -> Result<T, ClientError> {
        document(self.connection.send(self.connection.request(method, path)).await?).await
    }
}

fn selection_query(selection: &Selection) -> Vec<(&'static str, String)> {
    let mut query = Vec::new();
    for (key, values) in [("task", &selection.tasks), ("where", &selection.r#where), ("group", &selection.groups)] {
        query.extend(values.iter().map(|value| (key, value.clone())));
    }
    query
}
