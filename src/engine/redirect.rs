//! Follows a 307 or 308 for a write whose client no longer can, since a hop has turned it into a GET.

use http::Method;

use super::Engine;
use crate::job::{Failure, FailureKind};
use crate::message::{Body, Head, references};
use crate::store::RunningJob;
use crate::upstream::{Login, Response, Reuse, SamePath, Target};

const MOST_FOLLOWED: usize = 3;

/// Returns the response at which the redirects end. `body` gives the request's body anew.
pub async fn follow(
    engine: &Engine,
    job: &RunningJob,
    target: &Target,
    sent: &Head,
    body: impl Fn() -> Body,
    mut response: Response,
) -> Result<Response, Failure> {
    let is_followed = !matches!(sent.method, Method::GET | Method::HEAD)
        // A login's message is good for one request.
        && Login::of(sent.fields.all("authorization")).is_none()
        && job.has_client_with_id().await;
    if !is_followed {
        return Ok(response);
    }
    let (route, mut head) = (target.route(), sent.clone());
    let mut cookies = Vec::new();
    for _ in 0..MOST_FOLLOWED {
        let Some(SamePath(next)) = response.0.extensions.remove() else {
            break;
        };
        cookies.extend(response.0.fields.all("set-cookie").map(Vec::from));
        head.target = next;
        drop(response);
        engine.metrics.redirects_followed.inc();
        let mut body = body();
        let sent = engine.upstreams.send(target, &head, &mut body, Reuse::Once);
        // The upstream has seen the request once, so no failure may say that it was not sent.
        response = sent.await.map_err(|error| Failure {
            kind: FailureKind::Broken,
            ..error.into()
        })?;
        // The client takes the response to be for the URL that it asked for.
        (response.0).edit(|it| references::keep_meaning(it, &route.public_prefix, &head.target));
    }
    let earlier = cookies.iter().map(|it| (&b"set-cookie"[..], it.as_slice()));
    response.0.fields = earlier.chain(response.0.fields.iter()).collect();
    Ok(response)
}
