package schemaregistry

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/retry"
)

func TestRefusalsAreShortAndHaveARemedy(t *testing.T) {
	for code, remedy := range map[int]string{
		http.StatusConflict:            `PUT {"compatibility":"NONE"} to /config/shop.public.orders-value`,
		http.StatusUnprocessableEntity: "READWRITE",
		http.StatusUnauthorized:        "user and password",
		http.StatusBadGateway:          "that it is running",
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(code)
			_ = json.NewEncoder(w).Encode(map[string]string{"message": strings.Repeat("a line of the schema\n", 300)})
		}))
		defer server.Close()
		client, err := New(server.URL, nil)
		require.NoError(t, err)
		_, err = client.Register(t.Context(), "shop.public.orders-value", `"int"`)
		require.ErrorContains(t, err, remedy)
		require.NotContains(t, err.Error(), "\n")
		require.Less(t, len(err.Error()), 400)
		require.Equal(t, code == http.StatusBadGateway, retry.Transient(err))
	}
}
