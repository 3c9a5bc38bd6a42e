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

const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/console/style.css", "text/css; charset=utf-8", include_str!("page/style.css")),
    ("/console/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    script!("main.js"),
    script!("api.js"),
    script!("chart.js"),
    script!("dialog.js"),
    script!("dom.js"),
    script!("ending.js"),
    script!("format.js"),
    script!("graph.js"),
    script!("health.js"),
    script!("job.js"),
    script!("layout.js"),
    script!("list.js"),
    script!("operator.js"),
    script!("router.js"),
    script!("viewport.js"),
    script!("vendor/dagre-3.1.5/dagre.esm.js"),
];

pub(super) fn routes() -> Router<AppState> {
    FILES.iter().fold(Router::new(), |routes, &(path, kind, text)| {
        routes.route(path, get(async move || ([(header::CONTENT_TYPE, kind)], text)))
    })
}
