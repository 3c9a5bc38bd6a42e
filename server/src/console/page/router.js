// Chooses a page by the part of the address after `#`.
//
// A page is an object with these members:
//   load()        asks the server, and gives the data to draw, with the state of the process in `process`
//   title(data)   gives the text for the browser's tab
//   render(data)  gives the elements of the page
//   unknown(data) gives the data as it is to be drawn once the server no longer answers
//   drawn(data)   is called once those elements are in the document (optional)
//   actions       has a function for each `data-action` of its buttons (optional)
//   hasNoFigures  is true if nothing on it goes out of date while the server does not answer (optional)
//   close()       is called when the user goes elsewhere (optional)

/**
 * Calls `show` with the page of the present address, now and whenever that changes. Each of `routes` is a pattern for the path,
 * and what makes a page of the query's parameters and the pattern's groups. The last must match any path.
 */
export function startRouter(routes, show) {
  const choose = () => {
    const [path, query] = location.hash.slice(1).split("?");
    const [pattern, makePage] = routes.find(([pattern]) => pattern.test(path));
    show(makePage(new URLSearchParams(query), ...pattern.exec(path).slice(1)));
  };
  addEventListener("hashchange", choose);
  choose();
}

/** Changes the address of the page that is shown, and keeps that page. */
export function correctAddress(hash) {
  // The address is given in full, as that of the document may have a password in it that `location` leaves out.
  if (location.hash !== hash) history.replaceState(null, "", new URL(hash, document.URL));
}
