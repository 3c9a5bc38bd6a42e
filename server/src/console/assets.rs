//! The page's files, which are in the binary.

use axum::Router;
use axum::http::header;
use axum::routing::get;

use super::AppState;

/// The route, the type and the text of a script in the folder `page`.
macro_rules! script {
    ($path:literal) => {
        (concat!("/console/", $path), "text/javascript; charset=utf-8", include_str!(concat!("page/", $path)))
    };
}

/// The same of a style sheet.
macro_rules! style {
    ($path:literal) => {
        (concat!("/console/", $path), "text/css; charset=utf-8", include_str!(concat!("page/", $path)))
    };
}

const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/console/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    style!("style.css"),
    style!("editor/style.css"),
    style!("vendor/codemirror-5.65.21/codemirror.css"),
    script!("main.js"),
    script!("api.js"),
    script!("chart.js"),
    script!("dialog.js"),
    script!("dom.js"),
    script!("editor/catalog.js"),
    script!("editor/input.js"),
    script!("editor/output.js"),
    script!("editor/page.js"),
    script!("editor/result.js"),
    script!("editor/rows.js"),
    script!("editor/run.js"),
    script!("editor/session.js"),
    script!("editor/workbench.js"),
    script!("ending.js"),
    script!("format.js"),
    script!("graph.js"),
    script!("health.js"),
    script!("job.js"),
    script!("kept.js"),
    script!("layout.js"),
    script!("list.js"),
    script!("operator.js"),
    script!("router.js"),
    script!("viewport.js"),
    script!("vendor/codemirror-5.65.21/codemirror.js"),
    script!("vendor/codemirror-5.65.21/show-hint.js"),
    script!("vendor/codemirror-5.65.21/sql.js"),
    script!("vendor/dagre-3.1.5/dagre.esm.js"),
];

pub(super) fn routes() -> Router<AppState> {
    FILES.iter().fold(Router::new(), |routes, &(path, kind, text)| {
        routes.route(path, get(async move || ([(header::CONTENT_TYPE, kind)], text)))
    })
}
