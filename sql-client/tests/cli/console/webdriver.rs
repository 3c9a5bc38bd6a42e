//! Headless Chromium.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use itertools::Itertools;
use serde_json::{Value, json};
use tamias_test_support::{eventually, free_port};

use super::request;

/// A browser, which is driven through WebDriver.
pub(crate) struct Browser {
    driver: Child,
    session: String,
}

impl Browser {
    pub(crate) fn open() -> Self {
        // Left to choose, it takes a port that is free for IPv6, and ends if another test has that one for IPv4.
        let port = free_port();
        let mut driver = Command::new("chromedriver")
            .arg(format!("--port={port}"))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(driver.stdout.take().unwrap()).lines().map(Result::unwrap);
        let has_started = |line: &String| line.contains("started successfully");
        let said: Vec<String> = lines.by_ref().take_while_inclusive(|line| !has_started(line)).collect();
        assert!(said.iter().any(has_started), "ChromeDriver has ended: {said:#?}");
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
        let mut browser = Self { driver, session: format!("http://127.0.0.1:{port}/session") };
        let wanted =
            json!({ "goog:chromeOptions": { "args": args }, "goog:loggingPrefs": { "browser": "WARNING" } });
        let session = browser.post("", json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    pub(crate) fn post(&self, path: &str, body: Value) -> Value {
        self.try_post(path, body).unwrap()
    }

    pub(crate) fn visit(&self, url: &str) {
        self.post("/url", json!({ "url": url }));
    }

    /// The text of each element that `selector` finds.
    pub(crate) fn texts(&self, selector: &str) -> Vec<String> {
        let script = "return [...document.querySelectorAll(arguments[0])].map((it) => it.textContent)";
        serde_json::from_value(self.execute(script, json!([selector]))).unwrap()
    }

    /// Runs the body of a JavaScript function in the page.
    pub(crate) fn execute(&self, script: &str, args: Value) -> Value {
        self.post("/execute/sync", json!({ "script": script, "args": args }))
    }

    /// Makes the page so many pixels wide, and 600 high.
    pub(crate) fn set_width(&self, width: u32) {
        let params = json!({ "width": width, "height": 600, "deviceScaleFactor": 1, "mobile": false });
        self.post(
            "/goog/cdp/execute",
            json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": params }),
        );
    }

    /// A script's error would be in the log, and so would anything that the page's policy has kept from loading.
    #[track_caller]
    pub(crate) fn assert_log_is_empty(&self) {
        assert_eq!(self.post("/se/log", json!({ "type": "browser" })), json!([]));
    }

    #[track_caller]
    pub(crate) fn wait_for(&self, selector: &str, text: &str) {
        eventually(|| match self.texts(selector).iter().any(|found| found.contains(text)) {
            true => Ok(()),
            false => Err(format!("no `{text}` in {selector} of {:?}", self.texts("body"))),
        });
    }

    /// Waits until the elements that `selector` finds have just these texts.
    #[track_caller]
    pub(crate) fn wait_for_all(&self, selector: &str, texts: &[&str]) {
        eventually(|| match self.texts(selector) {
            found if found == texts => Ok(()),
            found => Err(format!("{selector} is {found:?} in {:?}", self.texts("body"))),
        });
    }

    /// Waits until the page has none of the faults of layout that `faults.js` looks for.
    #[track_caller]
    pub(crate) fn wait_for_sound_layout(&self) {
        eventually(|| match self.execute(include_str!("faults.js"), json!([])) {
            faults if faults == json!([]) => Ok(()),
            faults => Err(faults.to_string()),
        });
    }

    /// Holds down each of `keys` in turn, and then lets them go.
    pub(crate) fn press(&self, keys: &[char]) {
        let down = keys.iter().map(|key| json!({ "type": "keyDown", "value": key }));
        let up = keys.iter().rev().map(|key| json!({ "type": "keyUp", "value": key }));
        let actions: Vec<_> = down.chain(up).collect();
        self.post(
            "/actions",
            json!({ "actions": [{ "type": "key", "id": "keyboard", "actions": actions }] }),
        );
    }

    /// Clicks an element once it is there. The page may draw it anew between the finding and the click.
    #[track_caller]
    pub(crate) fn click(&self, selector: &str) {
        eventually(|| {
            let element = self.try_post("/element", json!({ "using": "css selector", "value": selector }))?;
            let id = element.as_object().unwrap().values().next().unwrap().as_str().unwrap();
            self.try_post(&format!("/element/{id}/click"), json!({}))
        });
    }

    fn try_post(&self, path: &str, body: Value) -> Result<Value, String> {
        let response = request("POST", &format!("{}{path}", self.session), &[], &body.to_string());
        if response.status() != 200 {
            return Err(format!("{path}: {}", response.body()));
        }
        Ok(serde_json::from_str::<Value>(response.body()).unwrap()["value"].take())
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        request("DELETE", &self.session, &[], "");
        self.driver.kill().and_then(|()| self.driver.wait()).unwrap();
    }
}
