package fold

import "github.com/unbottle/unbottle/internal/spool"

// keyLog is a list of keys, on disk once they outgrow one block.
type keyLog struct {
	blockBytes int
	dir        string
	block      []byte
	file       *spool.File
}

func (l *keyLog) add(key []byte) (err error) {
	if l.block = append(l.block, key...); len(l.block) < l.blockBytes {
		return nil
	}
	if l.file == nil {
		if l.file, err = spool.Create(l.dir); err != nil {
			return err
		}
	}
	err = l.file.Append(l.block)
	l.block = l.block[:0]
	return err
}

func (l *keyLog) each(visit func(key []byte) error) error {
	eachIn := func(block []byte) (err error) {
		for key := []byte(nil); len(block) > 0 && err == nil; err = visit(key) {
			key, block = cutKey(block)
		}
		return err
	}
	if l.file != nil {
		for block, err := range l.file.Read(0, l.file.Size()) {
			if err == nil {
				err = eachIn(block)
			}
			if err != nil {
				return err
			}
		}
	}
	return eachIn(l.block)
}

func (l *keyLog) close() {
	if l.file != nil {
		l.file.Close()
	}
	*l = keyLog{}
}
