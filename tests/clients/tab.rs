//! A browser's tab, driven through `drivers/browser.cjs`.

use std::thread;

use serde_json::{Value, json};

use crate::driver::node_script;
use crate::program::{Program, on_path};

const REDIRECTED: &str = "redirected";
pub const CHROMIUM: &str = "chromium";
pub const FIREFOX: &str = "firefox-esr";

/// Makes two tests of each function, which takes the name of its browser.
macro_rules! in_each_browser {
    ($($name:ident,)*) => {$(
        mod $name {
            #[test]
            #[ignore = "needs Chromium: run scripts/install-test-tools"]
            fn chromium() {
                super::$name($crate::tab::CHROMIUM);
            }

            #[test]
            #[ignore = "needs Firefox: run scripts/install-test-tools"]
            fn firefox() {
                super::$name($crate::tab::FIREFOX);
            }
        }
    )*};
}
pub(crate) use in_each_browser;

pub struct Tab(Program);

impl Tab {
    pub fn open() -> Self {
        Self::open_with(json!({}))
    }

    pub fn without_javascript() -> Self {
        Self::open_with(json!({"javaScriptEnabled": false}))
    }

    pub fn open_with(options: Value) -> Self {
        Self::launch(CHROMIUM, options)
    }

    pub fn open_in(browser: &str) -> Self {
        Self::launch(browser, json!({}))
    }

    pub fn launch(browser: &str, options: Value) -> Self {
        let mut driver = node_script("browser.cjs");
        driver.arg(on_path(browser)).arg(options.to_string());
        let tab = Self(Program::start(&mut driver));
        assert_eq!(tab.next_event(), "ready");
        tab
    }

    /// Starts an action, written as an array of its name and arguments.
    pub fn begin(&mut self, action: Value) {
        self.0.write_line(&action.to_string());
    }

    /// Waits until the action has met this many more redirects.
    #[track_caller]
    pub fn follow(&self, redirects: usize) {
        for followed in 0..redirects {
            assert_eq!(self.next_event(), REDIRECTED, "after {followed} redirects");
        }
    }

    /// Waits for the action to end, and returns what it found.
    pub fn outcome(&self) -> Value {
        loop {
            let event = self.next_event();
            if event != REDIRECTED {
                return event;
            }
        }
    }

    /// Runs an action to its end.
    pub fn run(&mut self, action: Value) -> Value {
        self.begin(action);
        self.outcome()
    }

    /// Waits, across navigations, until such an element is visible, and describes it.
    pub fn see(&mut self, selector: &str) -> Value {
        self.run(json!(["see", selector]))
    }

    /// The text of the element that [`Tab::see`] finds.
    pub fn read(&mut self, selector: &str) -> String {
        self.see(selector)["text"].as_str().unwrap().to_owned()
    }

    pub fn press(&mut self, selector: &str) {
        self.run(json!(["press", selector]));
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        self.run(json!(["evaluate", expression]))
    }

    /// Fails if a script broke, or a page's policy blocked anything.
    #[track_caller]
    pub fn assert_no_faults(&mut self) {
        assert_eq!(self.run(json!(["record"]))["faults"], json!([]));
    }

    fn next_event(&self) -> Value {
        let line = self.0.read_line().expect("a browser that still runs");
        serde_json::from_str(&line).unwrap()
    }
}

impl Drop for Tab {
    fn drop(&mut self) {
        // A browser is many processes, and only an orderly exit waits for them all.
        match thread::panicking() {
            true => self.0.terminate(),
            false => drop(self.0.finish()),
        }
    }
}
