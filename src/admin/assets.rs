//! The dashboard's files. They are the same in every process and hold no data, so they need no token.

use axum::Router;
use axum::routing::get;
use http::header::CONTENT_TYPE;

pub const FOLDER: &str = "/assets/";
pub const PAGE: &str = include_str!("dashboard/index.html");

macro_rules! files {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("dashboard/", $name)))),*]
    };
}

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let files = files![
        "dashboard.css",
        "dashboard.js",
        "api.js",
        "dom.js",
        "format.js",
        "job.js",
        "jobs.js",
        "overview.js",
        "plot.js"
    ];
    files
        .into_iter()
        .fold(Router::new(), |router, (name, text)| {
            let kind = match name.ends_with(".css") {
                true => "text/css; charset=utf-8",
                false => "text/javascript; charset=utf-8",
            };
            router.route(
                &[FOLDER, name].concat(),
                get(async move || ([(CONTENT_TYPE, kind)], text)),
            )
        })
}
