//! Who may ask over TCP. The API runs commands with the user's keys, so a web page that they visit must not reach it.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{MatchedPath, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use gleaner_service::{Service, ServiceError};

use super::PREFIX;
use super::failure::Failure;

pub(super) struct Guard {
    /// Hashes are compared in constant time.
    token: blake3::Hash,
    /// Those that the service may be called by, besides `localhost` and addresses.
    names: Vec<String>,
    /// On the dashboard's port, the cookie with which a browser can load the page again. Browsers show a cookie to
    /// every port of a host, so it opens nothing else, and the page keeps the key where only its own origin can see it.
    pass: Option<String>,
}

const NO_KEY: &str = "<!doctype html><meta name=color-scheme content='light dark'><title>gleaner</title>\
    <h1>This address needs a key</h1><p>Run <code>gleaner ui</code> to open the dashboard.";

impl Guard {
    pub(super) fn new(token: &str, names: Vec<String>) -> Self {
        Self { token: blake3::hash(token.as_bytes()), names, pass: None }
    }

    pub(super) fn for_browser(key: &str, port: u16) -> Self {
        let pass = blake3::Hash::from(blake3::derive_key("gleaner dashboard page", key.as_bytes()));
        Self { pass: Some(format!("gleaner-{port}={pass}")), ..Self::new(key, Vec::new()) }
    }

    /// `None` unless the request is for the page.
    fn pass_for(&self, request: &Request) -> Option<&str> {
        self.pass.as_deref().filter(|_| request.uri().path() == "/")
    }

    fn may_see_page(&self, request: &Request) -> bool {
        let Some(pass) = self.pass_for(request).map(|pass| blake3::hash(pass.as_bytes())) else { return false };
        let cookies = request.headers().get_all(header::COOKIE).iter();
        let mut cookies = cookies.flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
        // The page believes its query, so a link from another site must not be able to give it one.
        match request.uri().query().and_then(|query| query.split('&').next()) {
            Some(first) => first.strip_prefix("key=").is_some_and(|key| blake3::hash(key.as_bytes()) == self.token),
            None => cookies.any(|cookie| blake3::hash(cookie.trim_ascii()) == pass),
        }
    }

    fn check(&self, request: &Request) -> Result<(), Failure> {
        let text = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        let given = text(header::AUTHORIZATION)
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let is_open = request.uri().path().strip_prefix(PREFIX) == Some("/health") || self.may_see_page(request);
        if !is_open && given.is_none_or(|(_, token)| blake3::hash(token.trim().as_bytes()) != self.token) {
            return Err(Failure::new(
                StatusCode::UNAUTHORIZED,
                "send `Authorization: Bearer` with the token in the state folder",
            ));
        }
        // Another site's name can be pointed at this address, but an address cannot be.
        let host = text(header::HOST).unwrap_or_default();
        let is_own = |name: &str| {
            name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || self.names.iter().map(String::as_str).chain(["localhost"]).any(|own| own.eq_ignore_ascii_case(name))
        };
        if !host.parse::<Authority>().is_ok_and(|authority| is_own(authority.host())) {
            return Err(Failure::new(
                StatusCode::FORBIDDEN,
                "the service does not go by that name; start it with --allow-host",
            ));
        }
        match text(header::ORIGIN).map(|origin| origin.split_once("://")) {
            Some(Some(("http" | "https", origin))) if origin.eq_ignore_ascii_case(host) => Ok(()),
            Some(_) => Err(Failure::new(StatusCode::FORBIDDEN, "pages from other origins may not use the service")),
            None => Ok(()),
        }
    }
}

pub(super) async fn admit(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let checked = guard.check(&request).map_err(Failure::into_response);
    if let Err(refusal) = &checked {
        tracing::debug!(method = %request.method(), status = refusal.status().as_u16(), "request refused");
    }
    let mut response = match (checked, guard.pass_for(&request)) {
        (Ok(()), None) => next.run(request).await,
        // A strict cookie would be left out when a page that was reached from a file is loaded again.
        (Ok(()), Some(pass)) => {
            ([(header::SET_COOKIE, format!("{pass}; HttpOnly; SameSite=Lax"))], next.run(request).await).into_response()
        }
        (Err(refusal), Some(_)) if refusal.status() == StatusCode::UNAUTHORIZED => {
            (refusal.status(), Html(NO_KEY)).into_response()
        }
        (Err(refusal), _) => refusal,
    };
    // What tasks print must never become a page.
    let challenge = (response.status() == StatusCode::UNAUTHORIZED).then_some((header::WWW_AUTHENTICATE, "Bearer"));
    let always = [
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
        (header::CONTENT_SECURITY_POLICY, "default-src 'none'; sandbox"),
    ];
    for (name, value) in always.into_iter().chain(challenge) {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Logs the route's pattern and not the request's path, query or headers, which can hold secrets.
pub(super) async fn log_request(route: Option<MatchedPath>, request: Request, next: Next) -> Response {
    let method = request.method().clone();
    let response = next.run(request).await;
    let route = route.as_ref().map(MatchedPath::as_str);
    tracing::debug!(%method, route, status = response.status().as_u16(), "request");
    response
}

/// Keeps the service from leaving in the middle of a request, and turns requests away once it is leaving.
pub(super) async fn attend(State(service): State<Service>, request: Request, next: Next) -> Response {
    let _presence = service.presence();
    if service.stopping.is_cancelled() {
        Failure::from(ServiceError::Stopping).into_response()
    } else {
        next.run(request).await
    }
}
