package main

// This file hands the ranks' data in a report to C, and frees Go's copy.

// #include "core_bridge.h"
import "C"

import (
	"runtime/debug"
	"sync"

	"rankcall/engine/action"
)

// minCollected is the least garbage, in bytes, that is worth a collection of its own.
const minCollected = 8 << 20

type jsonForm int

const (
	wholeJSON jsonForm = iota
	metadataJSON
)

// reportData guards the Data fields of a report that C holds. Nothing else in the report ever changes.
//
// Left alone, Go's collector would keep the data that C has taken or destroyed until the heap had doubled, so the
// process would hold it twice. The collector is therefore run each time a quarter of a large report has been dropped.
type reportData struct {
	report *action.Report

	mu          sync.Mutex
	undelivered [metadataJSON + 1][]byte // By form: JSON that did not fit the caller's buffer.
	collectAt   int                      // How many dropped bytes call for a collection. Zero until the first take.
	dropped     int                      // Bytes since the last collection.
}

// reportDataByObject maps a report's rc_object to its *reportData, from the first use until the report is destroyed.
var reportDataByObject sync.Map

func reportDataOf(object C.rc_object) *reportData {
	data, found := reportDataByObject.Load(object)
	if !found {
		data, _ = reportDataByObject.LoadOrStore(object, &reportData{report: reportOf(object)})
	}
	return data.(*reportData)
}

// freeReportData drops all that is left of a report's data. No other call may be using the report.
func freeReportData(object C.rc_object) {
	d := reportDataOf(object)
	reportDataByObject.Delete(object)
	if d.dropped+dataSize(d.report.Ranks) >= minCollected {
		clear(d.report.Ranks)
		clear(d.undelivered[:])
		debug.FreeOSMemory()
	}
}

// put copies a rank's data.
func (d *reportData) put(out *C.rc_buffer, rank *action.RankReport) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return putWhole(out, rank.Data)
}

// take moves the data of these ranks, end to end.
func (d *reportData) take(out *C.rc_buffer, ranks []action.RankReport) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	room, err := reserve(out, dataSize(ranks))
	if err != nil {
		return err
	}
	if d.collectAt == 0 {
		d.collectAt = max(dataSize(d.report.Ranks)/4, minCollected)
	}
	clear(d.undelivered[:])
	for i := range ranks {
		size := copy(room, ranks[i].Data)
		room, ranks[i].Data = room[size:], nil
		d.dropped += size
		if d.dropped >= d.collectAt {
			d.dropped = 0
			debug.FreeOSMemory()
		}
	}
	return nil
}

// putJSON copies one form of the JSON. If the buffer is too short, it keeps the text for the caller's next try.
func (d *reportData) putJSON(out *C.rc_buffer, form jsonForm) (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.undelivered[form] == nil {
		build := d.report.MarshalJSON
		if form == metadataJSON {
			build = d.report.MetadataJSON
		}
		if d.undelivered[form], err = build(); err != nil {
			return err
		}
	}
	if err := putTerminated(out, d.undelivered[form]); err != nil {
		return err
	}
	d.undelivered[form] = nil
	return nil
}

func dataSize(ranks []action.RankReport) (size int) {
	for i := range ranks {
		size += len(ranks[i].Data)
	}
	return size
}
