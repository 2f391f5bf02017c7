package pgserver

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// configFile holds our settings. Unlike command-line options, a file leaves
// ALTER SYSTEM able to override them.
const configFile = "throwaway.conf"

func renderConfig(port int, overrides map[string]string) []byte {
	settings := map[string]string{
		"listen_addresses":          "127.0.0.1",
		"port":                      strconv.Itoa(port),
		"unix_socket_directories":   "",
		"timezone":                  "UTC",
		"fsync":                     "off",
		"wal_level":                 "logical",
		"max_connections":           "300",
		"max_prepared_transactions": "10",
		"max_replication_slots":     "200",
		"max_wal_senders":           "100",
	}
	maps.Copy(settings, overrides)

	escape := strings.NewReplacer(`\`, `\\`, `'`, `''`)
	config := []byte("include 'postgresql.conf'\n")
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		config = fmt.Appendf(config, "%s = '%s'\n", name, escape.Replace(settings[name]))
	}
	return config
}
