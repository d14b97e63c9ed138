//! The client against a socket that gives prepared answers.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::thread::{self, JoinHandle};

use tempfile::TempDir;

use super::*;
use crate::documents::ErrorCode;

/// Answers one request with each status and body in turn. The thread gives the first line of each request.
fn client_of(answers: Vec<(u16, String)>) -> (Client, JoinHandle<Vec<String>>, TempDir) {
    let home = tempfile::tempdir().unwrap();
    let paths = StatePaths::of(home.path()).unwrap();
    let listener = UnixListener::bind(&paths.socket).unwrap();
    let server = thread::spawn(move || {
        let mut requests = Vec::new();
        while let Some((status, body)) = answers.get(requests.len()) {
            let (mut stream, _) = listener.accept().unwrap();
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            // The client also connects without a request, to see whether a service runs.
            if let Some(request) = Vec::from_iter(lines.take_while(|line| !line.is_empty())).first() {
                requests.push(request.clone());
                write!(stream, "HTTP/1.1 {status} Whatever\r\nConnection: close\r\n\r\n{body}").unwrap();
            }
        }
        requests
    });
    (Client::new(paths, 0).unwrap(), server, home)
}

fn errors(code: &str) -> String {
    format!(r#"{{"version": 1, "at": 0, "errors": [{{"message": "no", "code": "{code}"}}]}}"#)
}

#[tokio::test]
async fn a_stopping_service_is_asked_again_and_other_failures_keep_their_kind() {
    let answers =
        vec![(503, errors("stopping")), (404, errors("not_found")), (502, "<html>".into()), (200, "[".into())];
    let (client, server, _home) = client_of(answers);
    assert_eq!(client.task("a/b", "c d?").await.unwrap_err().code(), Some(ErrorCode::NotFound));
    assert!(matches!(client.hosts().await, Err(ClientError::UnexpectedStatus(status)) if status == 502));
    assert!(matches!(client.hosts().await, Err(ClientError::BadDocument(_))));
    assert_eq!(server.join().unwrap()[..2], ["GET /api/v1/sweeps/a%2Fb/tasks/c%20d%3F HTTP/1.1"; 2]);
}

#[tokio::test]
async fn events_go_on_after_the_last_whole_one_when_the_connection_breaks() {
    let note = |id, text| format!("event: note\nid: {id}\ndata: {{\"version\": 1, \"at\": 0, \"text\": \"{text}\"}}\n");
    let first = format!(":\n\n{}\nevent: novel\nid: 0.1\ndata: 1\n\n{}", note("0.1", "one"), note("0.2", "cut"));
    let second = format!("{}\nevent: end\nid: 0.2\ndata: {{}}\n\n", note("0.2", "two"));
    let (client, server, _home) = client_of(vec![(200, first), (200, second)]);
    let mut events = client.events("7", EventsFrom::Now);
    let mut notes = Vec::new();
    while let SweepEvent::Note(note) = events.next().await.unwrap() {
        notes.push(note.text);
    }
    assert_eq!(notes, ["one", "two"]);
    let requests = server.join().unwrap();
    assert!(requests[0].contains("after=now") && requests[1].contains("after=0.1"), "{requests:?}");
}
