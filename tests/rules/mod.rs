//! The rules on virtual time, with stand-ins for requests and responses.

mod differential;
mod model;
mod property;
mod timing;

use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use super::memory::{Marks, MemoryTables};
use crate::job::*;

const CONCURRENCY: usize = 3;
const RESULT_TTL: Duration = Duration::from_secs(300);
const QUEUE_TIMEOUT: Duration = Duration::from_secs(200);
const CALL_TIMEOUT: Duration = Duration::from_secs(250);
const CACHE_TTL: Duration = Duration::from_secs(100);

/// Callers are told apart.
const PRIVATE: usize = 0;
/// Anyone may join anyone, and only one call runs at a time.
const PUBLIC: usize = 1;
/// Public and cached, on an upstream of its own.
const CACHED: usize = 2;
const RERUN: usize = CACHED;

const ROUTES: [RouteLimits; 3] = {
    let private = RouteLimits {
        route: RouteId(PRIVATE as u64),
        upstream: UpstreamId(0),
        concurrency: CONCURRENCY,
        upstream_concurrency: CONCURRENCY,
        max_queue: 4,
        queue_timeout: QUEUE_TIMEOUT,
        timeout: CALL_TIMEOUT,
        result_ttl: RESULT_TTL,
        cache_ttl: Duration::ZERO,
        cache_force: false,
        durability: Durability::None,
        rerun_interrupted: false,
    };
    let public = RouteLimits {
        route: RouteId(PUBLIC as u64),
        concurrency: 1,
        ..private
    };
    let cached = RouteLimits {
        route: RouteId(CACHED as u64),
        upstream: UpstreamId(1),
        cache_ttl: CACHE_TTL,
        rerun_interrupted: true,
        ..private
    };
    [private, public, cached]
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Kind {
    #[default]
    Read,
    FreshRead,
    Write,
    Keyed(u8),
}

#[derive(Clone, Debug, Default)]
struct Ask {
    /// Rises with each arrival.
    serial: usize,
    route: usize,
    kind: Kind,
    path: u8,
    /// Also its address.
    caller: u8,
    language: u8,
    deposit: Rc<()>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Style {
    status: u16,
    sets_cookie: bool,
    varies: bool,
    on_disk: bool,
}

#[derive(Clone, Debug)]
struct Reply {
    job: JobNumber,
    to: Ask,
    style: Style,
    is_live: bool,
}

const PLAIN: Style = Style {
    status: 200,
    sets_cookie: false,
    varies: false,
    on_disk: false,
};

type TestLedger = Ledger<Ask, MemoryTables>;

fn ledger() -> TestLedger {
    let mut tables = MemoryTables::new(Marks::within(1 << 20));
    tables.configure(ROUTES.into_iter());
    Ledger::new(tables, Role::Sole)
}

fn sweep(ledger: &mut TestLedger, now: Time) {
    while let Some(item) = ledger.tables.deadlines.first_due(now) {
        ledger.rules().expire(item, now);
    }
}

/// Returns whether anything was spare.
fn evict(ledger: &mut TestLedger, medium: Medium, now: Time) -> bool {
    let spare = ledger.tables.first_spare(medium, now);
    spare.inspect(|it| ledger.rules().evict(*it, now)).is_some()
}

fn queued(ledger: &TestLedger) -> impl Iterator<Item = &Ask> {
    let jobs = ledger.jobs.values().filter(|it| it.is_queued());
    jobs.filter_map(|it| it.request.as_ref())
}

fn is_empty<R: Request>(ledger: &Ledger<R, MemoryTables>) -> bool {
    ledger.jobs.is_empty() && ledger.tickets.is_empty() && ledger.tables.is_empty()
}

fn id_of(ticket: TicketKey, navigation: bool) -> Id {
    Id::new(u128::from(ticket.0).to_be_bytes(), navigation)
}

fn print(parts: &[u8]) -> Fingerprint {
    Fingerprint(std::array::from_fn(|at| {
        parts.get(at).copied().unwrap_or(0)
    }))
}

impl Request for Ask {
    type Response = Reply;
    type Chain = ();
    type Deposit = Rc<()>;

    fn family((): &()) -> &Arc<str> {
        static ONLY: LazyLock<Arc<str>> = LazyLock::new(|| "client".into());
        &ONLY
    }

    fn request_id(&self) -> Option<String> {
        None
    }

    fn claim(&self) -> Claim {
        let join = match self.kind {
            Kind::Write => Join::Never,
            Kind::Keyed(key) => Join::Keyed {
                key: print(&[key, self.caller]),
                content: print(&[self.route as u8, self.path]),
                rules: KeyRules::default(),
            },
            Kind::Read | Kind::FreshRead => Join::Read {
                key: match self.route {
                    PRIVATE => self.exact(),
                    _ => print(&[self.route as u8, self.path]),
                },
                fresh: self.kind == Kind::FreshRead,
            },
        };
        Claim {
            route: ROUTES[self.route].route,
            is_write: !matches!(join, Join::Read { .. }),
            work: Work::Call,
            join,
            scopes: [self.path.into(), 1000 + u64::from(self.caller)].map(Scope),
        }
    }

    fn limits(&self) -> &Arc<RouteLimits> {
        static SHARED: LazyLock<[Arc<RouteLimits>; 3]> = LazyLock::new(|| ROUTES.map(Arc::new));
        &SHARED[self.route]
    }

    fn deposit(&self) -> Rc<()> {
        self.deposit.clone()
    }

    fn tenant(&self) -> Option<Tenant> {
        None
    }

    fn mint_tokens(&self) -> Option<Tokens> {
        None
    }

    fn exact(&self) -> Fingerprint {
        print(&[self.route as u8, self.path, self.caller, self.language])
    }

    fn has_content(&self, stored: Fingerprint) -> bool {
        matches!(self.claim().join, Join::Keyed { content, .. } if content == stored)
    }

    fn format_1_keys(&self) -> Vec<Fingerprint> {
        Vec::new()
    }

    fn variant(&self, reply: &Reply) -> Fingerprint {
        print(&[if reply.style.varies { self.language } else { 0 }])
    }

    fn sharing(&self, reply: &Reply) -> Sharing {
        match reply.style.sets_cookie {
            true => Sharing::One,
            false => Sharing::Cacheable,
        }
    }

    fn whole_key(&self) -> Option<Fingerprint> {
        None
    }

    fn validates(&self, _: &Reply) -> Option<bool> {
        None
    }

    fn would_splice(&self) -> bool {
        false
    }

    /// Downloads are played on real requests, in `differential`.
    fn downloader(&self) -> Option<Fingerprint> {
        None
    }

    fn download_variant(&self, reply: &Reply) -> Fingerprint {
        self.variant(reply)
    }
}

impl Response for Reply {
    fn status(&self) -> u16 {
        self.style.status
    }

    fn sets_cookie(&self) -> bool {
        self.style.sets_cookie
    }

    fn is_on_disk(&self) -> bool {
        self.style.on_disk
    }

    fn fresh_for(&self, _: Time) -> Option<Duration> {
        None
    }

    fn len(&self) -> Option<u64> {
        (!self.is_live).then_some(0)
    }
}
