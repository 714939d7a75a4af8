//! Follows a 307 or 308 for a write whose client no longer can, since a hop has turned it into a GET.

use http::header::SET_COOKIE;
use http::{HeaderValue, Method, Response};

use super::Engine;
use crate::job::{Failure, FailureKind};
use crate::message::{Body, Head, Request, references};
use crate::store::RunningJob;
use crate::upstream::{Download, Login, Reuse, SamePath};

const MOST_FOLLOWED: usize = 3;

/// Returns the response at which the redirects end. `body` gives the request's body anew.
pub async fn follow(
    engine: &Engine,
    job: &RunningJob,
    request: &Request,
    sent: &Head,
    body: impl Fn() -> Body,
    mut response: Response<Download>,
) -> Result<Response<Download>, Failure> {
    let is_followed = !matches!(sent.method, Method::GET | Method::HEAD)
        // A login's message is good for one request.
        && Login::of(sent.fields.all("authorization")).is_none()
        && job.has_client_with_id().await;
    if !is_followed {
        return Ok(response);
    }
    let (route, mut head) = (&request.route, sent.clone());
    let mut cookies = Vec::<HeaderValue>::new();
    for _ in 0..MOST_FOLLOWED {
        let Some(SamePath(target)) = response.extensions_mut().remove() else {
            break;
        };
        cookies.extend(response.headers().get_all(SET_COOKIE).iter().cloned());
        head.target = target;
        drop(response);
        engine.metrics.redirects_followed.inc();
        let sent = engine.upstreams.send(route, &head, body(), Reuse::Once);
        // The upstream has seen the request once, so no failure may say that it was not sent.
        response = sent.await.map_err(|error| Failure {
            kind: FailureKind::Broken,
            ..error.into()
        })?;
        // The client takes the response to be for the URL that it asked for.
        references::keep_meaning(response.headers_mut(), &route.public_prefix, &head.target);
    }
    let fields = response.headers_mut();
    cookies.extend(fields.get_all(SET_COOKIE).iter().cloned());
    fields.remove(SET_COOKIE);
    fields.extend(cookies.into_iter().map(|it| (SET_COOKIE, it)));
    Ok(response)
}
