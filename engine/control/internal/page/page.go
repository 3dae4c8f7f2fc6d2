// Package page is the web page of a controller's status address.
package page

import "net/http"

// Handler serves the page.
func Handler() http.Handler { return http.NotFoundHandler() }
