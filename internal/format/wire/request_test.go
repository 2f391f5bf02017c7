package wire

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
)

func TestGoldenRequests(t *testing.T) {
	for stored, request := range map[string]Request{
		`{"version":1}`: {Version: 1},
		`{"version":1,"tables":[{"schema":"My Schema","name":"Items"}]}`: {Version: 1, Tables: []unbottle.TableName{items}},
	} {
		written, err := (&Request{Tables: request.Tables}).Encode()
		require.NoError(t, err)
		require.Equal(t, stored, string(written))
		parsed, err := ParseRequest([]byte(stored))
		require.NoError(t, err)
		require.Equal(t, &request, parsed)
	}
}

func TestStrangersAreNotRequests(t *testing.T) {
	for _, value := range []string{"", "hello", "null", "[]", "{}", `{"version":0}`, `{"version":"2"}`, `{"version":2`, `{"version":1,"tables":7}`} {
		request, err := ParseRequest([]byte(value))
		require.NoError(t, err, value)
		require.Nil(t, request, value)
	}
}

func TestNewerRequests(t *testing.T) {
	for _, value := range []string{`{"version":5}`, `{"tables":"changed","version":5}`} {
		_, err := ParseRequest([]byte(value))
		require.ErrorIs(t, err, ErrNewerFormat, value)
	}
}
