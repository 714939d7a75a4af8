//! Which scripts may read the responses that longhold writes itself.

use http::header::{self, HeaderMap, HeaderValue};
use http::request::Parts;
use http::{Method, Response, StatusCode};

use crate::config::Config;
use crate::message::{Body, headers};

/// A request's origin, if it has one.
#[derive(Clone, Default)]
pub struct Cors(Option<Box<Origin>>);

#[derive(Clone)]
struct Origin {
    value: HeaderValue,
    is_listed: bool,
}

pub fn is_preflight(head: &Parts) -> bool {
    head.method == Method::OPTIONS
        && head.headers.contains_key(header::ORIGIN)
        && (head.headers).contains_key(header::ACCESS_CONTROL_REQUEST_METHOD)
}

impl Cors {
    pub fn of(request: &HeaderMap, config: &Config) -> Cors {
        Cors(request.get(header::ORIGIN).and_then(|origin| {
            Some(Box::new(Origin {
                // A copy, since the original pins the connection's read buffer.
                value: HeaderValue::from_bytes(origin.as_bytes()).ok()?,
                is_listed: config.cors_origins.iter().any(|it| it == origin),
            }))
        }))
    }

    /// Allows any origin. This is for redirects, which a script cannot read, and which the browser
    /// must follow to learn what the upstream allows.
    pub fn allow_any(&self, response: &mut HeaderMap) {
        let Some(origin) = &self.0 else { return };
        let yes = HeaderValue::from_static("true");
        response.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin.value.clone());
        response.insert(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, yes);
        response.append(header::VARY, HeaderValue::from_static("Origin"));
        if origin.is_listed {
            let exposed = HeaderValue::from_static("Location, Retry-After, Proxy-Status");
            response.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, exposed);
        }
    }

    /// Allows only `cors_origins`. Any response but a redirect may reveal an id to a script.
    pub fn allow_listed(&self, response: &mut HeaderMap) {
        if self.is_listed() {
            self.allow_any(response);
        }
    }

    /// The answer to a preflight for a URL that holds an id.
    pub fn preflight(&self, request: &HeaderMap) -> Response<Body> {
        let mut response = Response::new(Body::default());
        *response.status_mut() = StatusCode::NO_CONTENT;
        let fields = response.headers_mut();
        self.allow_any(fields);
        let mut echo = |asked, allowed: header::HeaderName| {
            for value in request.get_all(asked) {
                fields.append(&allowed, value.clone());
            }
        };
        echo(
            header::ACCESS_CONTROL_REQUEST_METHOD,
            header::ACCESS_CONTROL_ALLOW_METHODS,
        );
        echo(
            header::ACCESS_CONTROL_REQUEST_HEADERS,
            header::ACCESS_CONTROL_ALLOW_HEADERS,
        );
        response
    }

    /// The answer to a preflight for a path of longhold's own that does work.
    pub fn listed_preflight(&self, request: &HeaderMap) -> Response<Body> {
        match self.is_listed() {
            true => self.preflight(request),
            false => Cors::default().preflight(&HeaderMap::new()),
        }
    }

    /// Adds longhold's own request headers to what an upstream's preflight allows.
    pub fn extend_preflight(&self, response: &mut HeaderMap) {
        if !self.is_listed() {
            return;
        }
        let name = header::ACCESS_CONTROL_ALLOW_HEADERS;
        let mut allowed: Vec<_> =
            headers::members(headers::values(response, name.clone())).collect();
        for ours in ["Prefer", "Idempotency-Key"] {
            if !allowed.iter().any(|it| headers::is_named(it, ours)) {
                allowed.push(ours.as_bytes());
            }
        }
        if let Ok(list) = HeaderValue::try_from(allowed.join(&b", "[..])) {
            response.insert(name, list);
        }
    }

    fn is_listed(&self) -> bool {
        self.0.as_ref().is_some_and(|origin| origin.is_listed)
    }
}
