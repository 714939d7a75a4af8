//! An operator who opens the dashboard.

use serde_json::json;

use crate::support::Proxy;
use crate::support::admin::ADMIN;
use crate::support::rig::Rig;
use crate::tab::Tab;

pub fn guarded(rest: &str) -> Rig {
    Rig::detached(&format!("{ADMIN}\ntoken = 'sesame'\n{rest}"))
}

/// The login in the URL is what a person would type into the browser's prompt.
pub fn log_in(proxy: &Proxy, browser: &str) -> Tab {
    let mut tab = Tab::open_in(browser);
    let address = format!("http://me:sesame@{}/", proxy.admin_address());
    tab.run(json!(["go", address]));
    tab.see("main");
    tab
}

/// Whether all of the element is on the screen, with nothing over its middle.
pub fn is_in_view(tab: &mut Tab, selector: &str) -> bool {
    let check = format!(
        "(() => {{
            const element = document.querySelector({selector:?}), box = element.getBoundingClientRect();
            const middle = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
            return box.left >= 0 && box.top >= 0 && box.right <= innerWidth && box.bottom <= innerHeight
                && element.contains(middle);
        }})()"
    );
    tab.evaluate(&check) == true
}
