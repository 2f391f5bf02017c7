// Package describe words what the errors of the consumer and of its sinks have in common.
package describe

import (
	"fmt"

	"github.com/unbottle/unbottle"
)

// Transaction names one by what an operator can look it up with.
func Transaction(txn *unbottle.Transaction) string {
	switch kind := txn.Kind(); {
	case kind == unbottle.Merged:
		return fmt.Sprintf("the commits up to %s", txn.LSN)
	case txn.XID == 0:
		return fmt.Sprintf("the %s at %s", kind, txn.LSN)
	}
	return fmt.Sprintf("the commit at %s (xid %d)", txn.LSN, txn.XID)
}
