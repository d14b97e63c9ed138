//! Who may ask over TCP. The API runs commands with the user's keys, so a web page that they visit must not reach it.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use gleaner_api::PREFIX;
use gleaner_api::documents::ErrorCode;
use gleaner_service::{Service, ServiceError};

use crate::error::ApiError;

pub(crate) struct Guard {
    /// The hash of the token, or of the dashboard's key. Hashes are compared in constant time.
    token: blake3::Hash,
    /// The names that the service may be called by, besides `localhost` and addresses.
    names: Vec<String>,
    /// On the dashboard's port, the cookie with which a browser can load the page again. Browsers show a cookie to
    /// every port of a host, so it opens nothing else, and the page keeps the key where only its own origin can see it.
    page_cookie: Option<String>,
}

const NO_KEY_PAGE: &str = "<!doctype html><meta name=color-scheme content='light dark'><title>gleaner</title>\
    <h1>This address needs a key</h1><p>Run <code>gleaner ui</code> to open the dashboard.";

impl Guard {
    pub(crate) fn new(token: &str, names: Vec<String>) -> Self {
        Self { token: blake3::hash(token.as_bytes()), names, page_cookie: None }
    }

    pub(crate) fn for_browser(key: &str, port: u16) -> Self {
        let page_cookie = blake3::Hash::from(blake3::derive_key("gleaner dashboard page", key.as_bytes()));
        Self { page_cookie: Some(format!("gleaner-{port}={page_cookie}")), ..Self::new(key, Vec::new()) }
    }

    /// The page's cookie, if this is the dashboard's port and the request is for the page.
    fn cookie_for(&self, request: &Request) -> Option<&str> {
        self.page_cookie.as_deref().filter(|_| request.uri().path() == "/")
    }

    fn may_see_page(&self, request: &Request) -> bool {
        let Some(page_cookie) = self.cookie_for(request).map(|page_cookie| blake3::hash(page_cookie.as_bytes())) else {
            return false;
        };
        let cookies = request.headers().get_all(header::COOKIE).iter();
        let mut cookies = cookies.flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
        // The page believes its query, so a link from another site must not be able to give it one.
        match request.uri().query().and_then(|query| query.split('&').next()) {
            Some(first) => first.strip_prefix("key=").is_some_and(|key| blake3::hash(key.as_bytes()) == self.token),
            None => cookies.any(|cookie| blake3::hash(cookie.trim_ascii()) == page_cookie),
        }
    }

    fn check(&self, request: &Request) -> Result<(), ApiError> {
        // A header that is not text counts as empty, which no check accepts.
        let text = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        let given = text(header::AUTHORIZATION)
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let is_open = request.uri().path().strip_prefix(PREFIX) == Some("/health") || self.may_see_page(request);
        if !is_open && given.is_none_or(|(_, token)| blake3::hash(token.trim().as_bytes()) != self.token) {
            return Err(ApiError::new(
                ErrorCode::Unauthorized,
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
            return Err(ApiError::new(
                ErrorCode::Forbidden,
                "the service does not go by that name; start it with --allow-host",
            ));
        }
        match text(header::ORIGIN).map(|origin| origin.split_once("://")) {
            Some(Some(("http" | "https", origin))) if origin.eq_ignore_ascii_case(host) => Ok(()),
            Some(_) => Err(ApiError::new(ErrorCode::Forbidden, "pages from other origins may not use the service")),
            None => Ok(()),
        }
    }
}

/// Checks each request over TCP, and adds the headers that keep a browser from acting on the answer.
pub(crate) async fn check_access(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let mut response = match (guard.check(&request), guard.cookie_for(&request)) {
        (Ok(()), None) => next.run(request).await,
        // A strict cookie would be left out when a page that was reached from a file is loaded again.
        (Ok(()), Some(page_cookie)) => {
            ([(header::SET_COOKIE, format!("{page_cookie}; HttpOnly; SameSite=Lax"))], next.run(request).await)
                .into_response()
        }
        (Err(error), page_cookie) => {
            tracing::debug!(method = %request.method(), status = error.status().as_u16(), "request refused");
            if page_cookie.is_some() && error.code() == ErrorCode::Unauthorized {
                (error.status(), Html(NO_KEY_PAGE)).into_response()
            } else {
                error.into_response()
            }
        }
    };
    if response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    // What tasks print must never become a page.
    for (name, value) in [
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
        (header::CONTENT_SECURITY_POLICY, "default-src 'none'; sandbox"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Keeps the service from leaving in the middle of a request, and turns requests away once it is leaving.
pub(crate) async fn hold_service_open(State(service): State<Service>, request: Request, next: Next) -> Response {
    let _presence = service.presence();
    if service.stopping.is_cancelled() {
        ApiError::from(ServiceError::Stopping).into_response()
    } else {
        next.run(request).await
    }
}
