//! Refuses query keys that a route does not take. To pass over `?sweep=a` on `/clean` would clean every sweep.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use axum::extract::{MatchedPath, Query, Request};
use axum::http::Method;
use axum::middleware::Next;
use axum::response::Response;
use gleaner_api::PREFIX;
use gleaner_spec::Problem;
use utoipa::OpenApi;
use utoipa::openapi::RefOr;
use utoipa::openapi::path::{Operation, ParameterIn};

use crate::error::ApiError;
use crate::openapi::Specification;

/// What one method of one route takes.
struct RouteOptions {
    keys: Vec<String>,
    has_body: bool,
}

/// Each route's options, by path and method. They come from the OpenAPI document, so a route takes just the keys that
/// it documents.
static ROUTES: LazyLock<BTreeMap<(String, &str), RouteOptions>> = LazyLock::new(|| {
    let mut routes = BTreeMap::new();
    for (path, item) in Specification::openapi().paths.paths {
        for (method, operation) in [("GET", item.get), ("POST", item.post), ("PUT", item.put), ("DELETE", item.delete)]
        {
            if let Some(operation) = operation {
                routes.insert((path.clone(), method), options_of(operation));
            }
        }
    }
    routes
});

fn options_of(operation: Operation) -> RouteOptions {
    let mut keys = Vec::new();
    for parameter in operation.parameters.into_iter().flatten() {
        if let RefOr::T(parameter) = parameter
            && parameter.parameter_in == ParameterIn::Query
        {
            keys.push(parameter.name);
        }
    }
    RouteOptions { keys, has_body: operation.request_body.is_some() }
}

pub(crate) async fn refuse_unknown(route: MatchedPath, request: Request, next: Next) -> Result<Response, ApiError> {
    if request.uri().query().is_some() {
        check(route.as_str(), &request)?;
    }
    Ok(next.run(request).await)
}

fn check(route: &str, request: &Request) -> Result<(), ApiError> {
    let path = route.strip_prefix(PREFIX).unwrap_or(route).replace("{*", "{");
    let method = if request.method() == Method::HEAD { "GET" } else { request.method().as_str() };
    let found = ROUTES.iter().find(|((known, verb), _)| *known == path && *verb == method);
    // A method that the route lacks gets a refusal of its own.
    let Some((_, options)) = found else { return Ok(()) };
    let Query(pairs): Query<Vec<(String, String)>> =
        Query::try_from_uri(request.uri()).map_err(|error| ApiError::bad_input(error.body_text()))?;
    let Some((key, _)) = pairs.iter().find(|(key, _)| !options.keys.contains(key)) else { return Ok(()) };
    let problem = Problem::new(format!("{method} {path} takes no `{key}` in its query"));
    let problem = match options {
        RouteOptions { keys, .. } if !keys.is_empty() => problem.suggest_among(key, keys.iter().map(String::as_str)),
        RouteOptions { has_body: true, .. } => {
            problem.suggest(format!("its options go in a JSON body, which {PREFIX}/openapi.json describes"))
        }
        RouteOptions { .. } => problem.suggest("leave the query out, as this route has no options"),
    };
    Err(problem.into())
}
