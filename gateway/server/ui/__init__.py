"""`/ui`: the routes behind the page. The page itself is in `static/`, and docs/page.md describes it."""
