//! Sends the same generated requests and responses through longhold and through a real nginx. What
//! arrives must be the same, but for the cases in [`differences`].

mod differences;
mod generate;
mod observe;

use crate::nginx::Nginx;
use crate::support::Launch;
use crate::support::rig::{DETACHED, WAYS};
use crate::support::stores::{MEMORY, REDIS, SQLITE};
use generate::Case;
use observe::{Origin, Outcome};

const CASES: usize = 300;

fn nginx_before(origin: &Origin) -> Nginx {
    Nginx::serving(|address| {
        format!(
            "server {{
                listen {address};
                underscores_in_headers on;
                proxy_buffer_size 16k;
                proxy_buffers 4 16k;
                proxy_http_version 1.1;
                proxy_set_header Host $http_host;
                location / {{ proxy_pass http://{}; }}
            }}",
            origin.address
        )
    })
}

#[test]
#[ignore = "needs nginx and redis-server: run scripts/install-test-tools"]
fn generated_traffic_arrives_as_it_does_through_nginx() {
    let origin = Origin::start();
    let nginx = nginx_before(&origin);
    let cases = Vec::from_iter((0..CASES).map(Case::generated));
    let expected = Vec::from_iter(cases.iter().map(|case| origin.observe(&nginx.url, case)));
    let carried = expected.iter().filter(|it| it.response.is_some()).count();
    assert!(
        (CASES / 2..CASES).contains(&carried),
        "nginx carried {carried}"
    );

    let stored = [SQLITE, REDIS].map(|store| store.config(DETACHED));
    for config in WAYS.map(|way| MEMORY.config(way)).iter().chain(&stored) {
        let proxy = Launch::serve(&origin.url(), config).start();
        for (case, expected) in cases.iter().zip(&expected) {
            assert_eq!(
                &origin.observe(&proxy.url(), case),
                expected,
                "{config}\n{case:?}"
            );
        }
    }
}

#[test]
#[ignore = "needs nginx: run scripts/install-test-tools"]
fn each_deliberate_difference_is_as_listed() {
    let origin = Origin::start();
    let (nginx, proxy) = (
        nginx_before(&origin),
        Launch::serve(&origin.url(), "").start(),
    );
    for difference in differences::ALL {
        for case in difference.cases() {
            let [theirs, ours]: [Outcome; 2] =
                [&nginx.url, &proxy.url()].map(|url| origin.observe(url, &case));
            let context = format!("{}\n{case:?}", difference.reason);
            assert_ne!(ours, theirs, "{context}");
            assert_eq!(ours.response.is_some(), difference.is_carried, "{context}");
        }
    }
}
