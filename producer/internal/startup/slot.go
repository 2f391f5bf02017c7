package startup

import (
	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
)

// CheckSlot explains why the slot of that name, which is nil if it is gone,
// cannot continue marks that end at an LSN.
func CheckSlot(name string, slot *pgsource.Slot, marked unbottle.LSN) error {
	switch {
	case slot == nil:
		return CannotResume("replication slot %s is gone: it was dropped, or left behind in a failover or restore", name)
	case slot.Lost:
		return CannotResume("Postgres has invalidated replication slot %s, most likely because it fell more than "+
			"max_slot_wal_keep_size behind", name)
	case slot.Confirmed > marked:
		return CannotResume("replication slot %s is at %s but the marks end at %s: something else has advanced "+
			"the slot, or Kafka has lost marks", name, slot.Confirmed, marked)
	}
	return nil
}

// Abandoned names the slots, other than keep, that no mark can name once an
// epoch has opened. A later epoch's slot is never among them: we may have been
// fenced already.
func (p Plan) Abandoned(slots []pgsource.Slot, namespace string, open *wire.Mark, keep string) (names []string) {
	for _, slot := range slots {
		// One with another id was made before the marks were lost.
		ours := slot.Name == pgsource.SlotName(namespace, open.Namespace.String(), slot.Epoch)
		if slot.Name != keep && (ours && slot.Epoch < open.Epoch || !ours && p.Action == Reseed) {
			names = append(names, slot.Name)
		}
	}
	return names
}
