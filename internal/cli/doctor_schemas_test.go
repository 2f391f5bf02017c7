package cli

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestDoctorWarnsOfCompatibilityRules(t *testing.T) {
	answers := map[string]string{
		"/subjects":                        `["shop.public.items-value","shop.public.orders-key","shop.public.orders-value","other.t-value"]`,
		"/config":                          `{"compatibilityLevel":"BACKWARD"}`,
		"/config/shop.public.orders-key":   `{"compatibilityLevel":"NONE"}`,
		"/config/shop.public.orders-value": `{"compatibilityLevel":"FULL"}`,
		"/config/other.t-value":            `{"compatibilityLevel":"FULL"}`,
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if answers[r.URL.Path] == "" {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = io.WriteString(w, answers[r.URL.Path])
	}))
	defer server.Close()
	doctor := "doctor --namespace shop --schema-registry " + server.URL
	start(t, doctor).Exits(exitOK, "the schema registry has the compatibility rule BACKWARD", "to /config\n", "to /config/shop.public.orders-value\n").
		Omits("orders-key", "items", "other")
	start(t, doctor+"/elsewhere").Exits(exitFound, "HTTP 404", "check its URL")
}
