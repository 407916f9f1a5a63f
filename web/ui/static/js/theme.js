// Runs before the page is painted, so that it never flashes in the other theme.
document.documentElement.dataset.theme = localStorage.getItem("bus.theme") ?? "system";
