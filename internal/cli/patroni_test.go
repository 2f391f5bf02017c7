package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/internal/testenv"
)

// Patroni shows by its connection, and by the file that it keeps beside the data.
func TestDoctorWarnsOfPatroniUntilItIgnoresTheSlot(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t, nil)
	db := testenv.DatabaseOn(t, server)
	db.Exec(t, shopSchema+"CREATE ROLE cdc LOGIN REPLICATION")
	doctor := "doctor --source " + db.URL
	configure := func(ignoreSlots string) {
		config := `{"ttl": 30, "ignore_slots": [` + ignoreSlots + `]}`
		require.NoError(t, os.WriteFile(filepath.Join(server.Dir, "patroni.dynamic.json"), []byte(config), 0o644))
	}
	start(t, doctor).Exits(exitOK).Omits("Patroni")

	(&testenv.DB{URL: server.URL("postgres") + "&application_name=Patroni%20heartbeat"}).Connect(t)
	entry := `{"type":"logical","database":"` + db.Name + `","plugin":"pgoutput"}`
	start(t, doctor).Exits(exitOK, "check that ignore_slots has the entry "+entry)
	configure(`{"database": "other"}, {"type": "physical"}, {"plugin": "wal2json"}, {"name": "unbottle_shop_01234567_0"}`)
	start(t, doctor).Exits(exitOK, "ignore_slots lacks the entry "+entry)
	for _, ignored := range []string{entry, `{"type": "logical"}`} {
		configure(ignored)
		start(t, doctor).Exits(exitOK).Omits("Patroni")
	}
	start(t, strings.Replace(doctor, "postgres@", "cdc@", 1)).Await("This role cannot see its configuration")
}
