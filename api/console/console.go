// Package console serves the web console: static files that call the public API with the user's API key. The files
// contain no ledger data, so they are served without authentication.
package console

import (
	"embed"
	"fmt"
	"io/fs"
	"net/http"
)

// Path is where the console is mounted.
const Path = "/console/"

//go:embed assets
var assets embed.FS

// contentSecurityPolicy allows only same-origin resources, and blocks every DOM API that parses a string as
// markup.
const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Handler serves the console under Path. The playground deposits unfunded money, so only the dev command enables
// it.
func Handler(isPlaygroundEnabled bool) http.Handler {
	files, _ := fs.Sub(assets, "assets") // fails only for a malformed name
	mux := http.NewServeMux()
	mux.Handle(Path, http.StripPrefix(Path, http.FileServerFS(files)))
	mux.HandleFunc(Path+"config.json", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"playground":%t}`, isPlaygroundEnabled)
	})
	if !isPlaygroundEnabled {
		mux.Handle(Path+"playground/", http.NotFoundHandler())
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", contentSecurityPolicy)
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Referrer-Policy", "no-referrer")
		h.Set("Cache-Control", "no-cache")
		mux.ServeHTTP(w, r)
	})
}
