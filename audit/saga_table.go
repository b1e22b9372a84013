package audit

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"slices"

	"github.com/hongbao-ledger/hongbao/domain"
)

const sagasPerPage = 1024

// A sagaTable stores each saga from the first of its two shards until the second has been read. Sagas with a side
// on the current shard are open; the others are serialized. At most about half of a log's claims are stored at any
// time, and there is no pointer per saga for the garbage collector to scan.
type sagaTable struct {
	seed       maphash.Seed
	currencies []domain.Currency

	index map[uint64]uint32 // of open sagas, by the hash of the id, with linear probing
	pages [][]saga

	waiting    [domain.Shards][][]byte // serialized sagas, by the shard that they wait for
	isFinished [domain.Shards]bool
}

func newSagaTable() *sagaTable {
	return &sagaTable{seed: maphash.MakeSeed(), index: map[uint64]uint32{}}
}

func (t *sagaTable) hashUser(user domain.UserID) uint64 { return maphash.String(t.seed, string(user)) }

// getOrCreateSaga returns the saga that an event belongs to.
func (t *sagaTable) getOrCreateSaga(event *decodedEvent) *saga {
	s, isNew := t.getOrCreateByID(sagaID{event.serial, t.hashUser(event.share.User)})
	if isNew {
		currency := slices.Index(t.currencies, event.share.Currency)
		if currency < 0 {
			currency = len(t.currencies)
			t.currencies = append(t.currencies, event.share.Currency)
		}
		s.currency, s.winnerShard = uint16(currency), uint8(computeUserShard(event.share.User))
	}
	return s
}

func (t *sagaTable) getOrCreateByID(id sagaID) (s *saga, isNew bool) {
	key := maphash.Comparable(t.seed, id)
	for ; ; key++ {
		i, found := t.index[key]
		if !found {
			break
		}
		if s := &t.pages[i/sagasPerPage][i%sagasPerPage]; s.id == id {
			return s, false
		}
	}
	i := len(t.index)
	t.index[key] = uint32(i)
	if i%sagasPerPage == 0 {
		t.pages = append(t.pages, make([]saga, 0, sagasPerPage))
	}
	page := &t.pages[i/sagasPerPage]
	*page = append(*page, saga{id: id})
	return &(*page)[len(*page)-1], true
}

// beginShard deserializes the sagas that wait for shard.
func (t *sagaTable) beginShard(shard int) {
	for i, chunk := range t.waiting[shard] {
		t.waiting[shard][i] = nil
		for decoder := sagaDecoder(chunk); len(decoder) > 0; {
			stored := decoder.readSaga()
			s, _ := t.getOrCreateByID(stored.id)
			*s = stored
		}
	}
	t.waiting[shard] = nil
}

// finishShard calls join for each open saga whose other shard is finished, and serializes the others.
func (t *sagaTable) finishShard(shard int, join func(*saga)) {
	pages := t.pages
	t.isFinished[shard] = true
	t.pages = nil
	t.index = map[uint64]uint32{}
	var chunks [domain.Shards][]byte
	for i, page := range pages {
		pages[i] = nil
		for i := range page {
			s := &page[i]
			otherShard := s.packetShard()
			if otherShard == shard {
				otherShard = int(s.winnerShard)
			}
			switch {
			case s.flags == 0: // created by an invalid event, possibly on neither of its shards
			case t.isFinished[otherShard]:
				join(s)
			default:
				chunks[otherShard] = s.appendEncoded(chunks[otherShard])
			}
		}
	}
	for otherShard, chunk := range chunks {
		if chunk != nil {
			t.waiting[otherShard] = append(t.waiting[otherShard], bytes.Clone(chunk)) // Clone drops the spare capacity
		}
	}
}

func (s *saga) listHashFields() [4]*uint32 {
	return [...]*uint32{&s.drawHash, &s.senderHash, &s.prizeHash, &s.failureHash}
}

// appendEncoded appends the fields that the other side needs: all except day.
func (s *saga) appendEncoded(b []byte) []byte {
	b = binary.LittleEndian.AppendUint64(b, s.id.user)
	for _, n := range [...]int64{s.id.packet, s.amount, int64(s.flags), int64(s.currency), int64(s.winnerShard)} {
		b = binary.AppendVarint(b, n)
	}
	for _, hash := range s.listHashFields() {
		if *hash == 0 {
			b = append(b, 0) // the first byte of a stored hash is odd
		} else {
			b = binary.LittleEndian.AppendUint32(b, *hash)
		}
	}
	var last int64
	for i, dependency := range crossShardDependencies {
		if position := int64(s.positions[i]); s.hasAny(dependency.group) {
			b = binary.AppendVarint(b, position-last)
			last = position
		}
	}
	return b
}

// A sagaDecoder reads sagas that appendEncoded wrote. Its methods consume their input.
type sagaDecoder []byte

func (p *sagaDecoder) readSaga() (s saga) {
	s.id.user = binary.LittleEndian.Uint64(p.readBytes(8))
	s.id.packet = p.readVarint()
	s.amount = p.readVarint()
	s.flags = sagaFlags(p.readVarint())
	s.currency = uint16(p.readVarint())
	s.winnerShard = uint8(p.readVarint())
	for _, hash := range s.listHashFields() {
		if (*p)[0] == 0 {
			p.readBytes(1)
		} else {
			*hash = binary.LittleEndian.Uint32(p.readBytes(4))
		}
	}
	var last int64
	for i, dependency := range crossShardDependencies {
		if s.hasAny(dependency.group) {
			last += p.readVarint()
			s.positions[i] = uint32(last)
		}
	}
	return s
}

func (p *sagaDecoder) readVarint() int64 {
	n, size := binary.Varint(*p)
	p.readBytes(size)
	return n
}

func (p *sagaDecoder) readBytes(size int) (prefix []byte) {
	prefix, *p = (*p)[:size], (*p)[size:]
	return prefix
}
