//! Headless Chromium.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tamias_test_support::eventually;

use super::request;

/// A browser, which is driven through WebDriver.
pub(super) struct Browser {
    driver: Child,
    session: String,
}

impl Browser {
    pub(super) fn open() -> Self {
        let mut driver = Command::new("chromedriver").arg("--port=0").stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(driver.stdout.take().unwrap()).lines().map(Result::unwrap);
        let port = lines.find_map(|line| {
            Some(line.split_once("successfully on port ")?.1.trim_end_matches('.').to_owned())
        });
        std::thread::spawn(move || lines.count());
        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-component-update",
            "--disable-dev-shm-usage",
        ];
        args.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        let is_root = Command::new("id").arg("-u").output().unwrap().stdout == b"0\n";
        args.extend(is_root.then_some("--no-sandbox"));
        let mut browser = Self { driver, session: format!("http://127.0.0.1:{}/session", port.unwrap()) };
        let wanted =
            json!({ "goog:chromeOptions": { "args": args }, "goog:loggingPrefs": { "browser": "WARNING" } });
        let session = browser.post("", json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    pub(super) fn post(&self, path: &str, body: Value) -> Value {
        let response = request("POST", &format!("{}{path}", self.session), &[], &body.to_string());
        assert_eq!(response.status(), 200, "{path}: {}", response.body());
        serde_json::from_str::<Value>(response.body()).unwrap()["value"].take()
    }

    pub(super) fn visit(&self, url: &str) {
        self.post("/url", json!({ "url": url }));
    }

    /// The text of each element that `selector` finds.
    pub(super) fn texts(&self, selector: &str) -> Vec<String> {
        let script = "return [...document.querySelectorAll(arguments[0])].map((it) => it.textContent)";
        serde_json::from_value(self.execute(script, json!([selector]))).unwrap()
    }

    /// Runs the body of a JavaScript function in the page.
    pub(super) fn execute(&self, script: &str, args: Value) -> Value {
        self.post("/execute/sync", json!({ "script": script, "args": args }))
    }

    /// Makes the page so many pixels wide, and 600 high.
    pub(super) fn set_width(&self, width: u32) {
        let params = json!({ "width": width, "height": 600, "deviceScaleFactor": 1, "mobile": false });
        self.post(
            "/goog/cdp/execute",
            json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": params }),
        );
    }

    /// A script's error would be in the log, and so would anything that the page's policy has kept from loading.
    #[track_caller]
    pub(super) fn assert_log_is_empty(&self) {
        assert_eq!(self.post("/se/log", json!({ "type": "browser" })), json!([]));
    }

    #[track_caller]
    pub(super) fn wait_for(&self, selector: &str, text: &str) {
        eventually(|| match self.texts(selector).iter().any(|found| found.contains(text)) {
            true => Ok(()),
            false => Err(format!("no `{text}` in {selector} of {:?}", self.texts("body"))),
        });
    }

    pub(super) fn click(&self, selector: &str) {
        let element = self.post("/element", json!({ "using": "css selector", "value": selector }));
        let id = element.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.post(&format!("/element/{id}/click"), json!({}));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        request("DELETE", &self.session, &[], "");
        self.driver.kill().and_then(|()| self.driver.wait()).unwrap();
    }
}
