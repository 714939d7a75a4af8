//! The demo's slow API. It reports progress and calls back, when it is told where to.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use http::header::{ACCEPT, CONTENT_TYPE, HeaderValue};
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};

use crate::message::{BoxError, headers, url};

const DEFAULT_SECONDS: f64 = 7.0;
const PATHS: [&str; 5] = ["/report", "/payments", "/exports", "/orders", "/quotes"];
const JSON: &str = "application/json";
const STEP_SECONDS: f64 = 0.5;
const MOST_SECONDS: f64 = 600.0;

static CALLS: AtomicU64 = AtomicU64::new(0);

/// Serves on a thread of its own, until the process ends.
pub fn start() -> io::Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    std::thread::spawn(move || {
        let served = crate::server::runtime().and_then(|it| it.block_on(serve(listener)));
        let Err(error) = served;
        tracing::error!("the demo's API stopped: {error}");
    });
    Ok(address)
}

async fn serve(listener: TcpListener) -> io::Result<Infallible> {
    let listener = tokio::net::TcpListener::from_std(listener)?;
    loop {
        let socket = TokioIo::new(listener.accept().await?.0);
        tokio::spawn(http1::Builder::new().serve_connection(socket, service_fn(answer)));
    }
}

async fn answer(request: Request<Incoming>) -> hyper::Result<Response<String>> {
    let (head, body) = request.into_parts();
    if !PATHS.contains(&head.uri.path()) {
        let hint = json!({"error": "try /report?seconds=7 or /payments?seconds=5"});
        return Ok(respond(StatusCode::NOT_FOUND, &hint));
    }
    let seconds = url::decoded_parameter(head.uri.query().unwrap_or_default(), "seconds");
    let seconds = seconds.map_or(Some(DEFAULT_SECONDS), |it| it.parse().ok());
    let Some(seconds) = seconds.filter(|it| (0.0..=MOST_SECONDS).contains(it)) else {
        let hint = json!({"error": format!("seconds must be a number from 0 to {MOST_SECONDS}")});
        return Ok(respond(StatusCode::BAD_REQUEST, &hint));
    };
    let received = body.collect().await?.to_bytes();
    let done = json!({
        "call": CALLS.fetch_add(1, Ordering::Relaxed) + 1,
        "request": format!("{} {}", head.method, head.uri.path()),
        "bytes_received": received.len(),
        "seconds_taken": seconds,
    });
    let header = |name| Some(head.headers.get(name)?.to_str().ok()?.to_string());
    let progress_url = header("longhold-progress-url").unwrap_or_default();
    let callback = match head.uri.path() {
        "/quotes" => quote(&progress_url, &String::from_utf8_lossy(&received)),
        _ => header("longhold-callback-url").map(|url| (url, JSON, format!("{done}\n"))),
    };
    if let Some((url, kind, result)) = callback {
        tokio::spawn(async move {
            work(seconds, &progress_url).await;
            let _ = post(&url, kind, result).await;
        });
        return Ok(respond(StatusCode::ACCEPTED, &json!({"accepted": true})));
    }
    work(seconds, &progress_url).await;
    Ok(
        match headers::has_member(headers::values(&head.headers, ACCEPT), "text/html") {
            true => typed("text/html; charset=utf-8", page(&done)),
            false => respond(StatusCode::OK, &done),
        },
    )
}

async fn work(seconds: f64, progress_url: &str) {
    let (began, total) = (tokio::time::Instant::now(), (seconds / STEP_SECONDS).ceil());
    for done in 1..=total as u32 {
        let due = began + Duration::from_secs_f64(seconds * f64::from(done) / total);
        tokio::time::sleep_until(due).await;
        let report =
            json!({"done": done, "total": total, "message": format!("Adding up page {done}")});
        let _ = post(progress_url, JSON, report.to_string()).await;
    }
}

/// A vendor's callback: always to the same URL, with the tracking id that it was sent.
fn quote(progress_url: &str, request: &str) -> Option<(String, &'static str, String)> {
    let (proxy, _) = progress_url.split_once("/pending/")?;
    let (id, _) = request.split_once("<TrackingId>")?.1.split_once('<')?;
    let result = format!("<Quote><TrackingId>{id}</TrackingId><Price>42</Price></Quote>\n");
    Some((
        format!("{proxy}/callbacks/vendor?secret=demo"),
        "application/xml",
        result,
    ))
}

async fn post(url: &str, kind: &'static str, body: String) -> Result<(), BoxError> {
    let request = Request::post(url).header(CONTENT_TYPE, kind).body(body)?;
    let client = Client::builder(TokioExecutor::new()).build_http();
    client.request(request).await?;
    Ok(())
}

fn page(done: &Value) -> String {
    let page = maud::html! {
        (maud::DOCTYPE)
        title { "Your result" }
        h1 { "Here is your result" }
        p { "This page comes from the slow API itself." }
        pre { (format!("{done:#}")) }
    };
    page.into_string()
}

fn respond(status: StatusCode, body: &Value) -> Response<String> {
    let mut response = typed(JSON, format!("{body}\n"));
    *response.status_mut() = status;
    response
}

fn typed(kind: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    (response.headers_mut()).insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
