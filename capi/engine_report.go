package main

// #include "core_bridge.h"
import "C"

import (
	"fmt"
	"runtime/cgo"

	"rankcall/engine/action"
)

func reportOf(object C.rc_object) *action.Report { return cgo.Handle(object).Value().(*action.Report) }

func rankOf(object C.rc_object, index C.size_t) (*action.RankReport, error) {
	ranks := reportOf(object).Ranks
	if index >= C.size_t(len(ranks)) {
		return nil, errPastReport(index, len(ranks))
	}
	return &ranks[index], nil
}

func errPastReport(index C.size_t, ranks int) error {
	return fmt.Errorf("%w: index %d is past the report's %d ranks", action.ErrArgument, index, ranks)
}

//export rc_go_report_summary
func rc_go_report_summary(object C.rc_object, out *C.rankcall_summary, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		r := reportOf(object)
		out.op, out.sn = C.uint32_t(r.Op), C.uint32_t(r.SN)
		out.policy, out.result = C.int32_t(r.Policy), C.int32_t(r.Result)
		out.limit_ms, out.elapsed_ns = C.int64_t(r.Limit.Milliseconds()), C.int64_t(r.Elapsed)
		out.rank_count = C.size_t(len(r.Ranks))
		for i := range r.Ranks {
			out.counts[r.Ranks[i].State]++
		}
		return nil
	})
}

//export rc_go_report_rank
func rc_go_report_rank(object C.rc_object, index C.size_t, out *C.rankcall_rank_report,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error {
		r, err := rankOf(object, index)
		if err != nil {
			return err
		}
		out.rank, out.state, out.status = C.int32_t(r.Rank), C.int32_t(r.State), C.int32_t(r.Status)
		out.sends, out.reply_ns = C.uint32_t(r.Sends), C.int64_t(r.ReplyTime)
		if r.Status == action.NoStatus {
			out.reply_ns = -1
		}
		if r.Recalled {
			out.recalled = 1
		}
		if r.Restarted {
			out.restarted = 1
		}
		return nil
	})
}

//export rc_go_report_part
func rc_go_report_part(object C.rc_object, part C.int, index C.size_t, out *C.rc_buffer,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error {
		switch part {
		case C.RC_REPORT_TEXT:
			return putTerminated(out, reportOf(object).String())
		case C.RC_REPORT_ID:
			return putTerminated(out, reportOf(object).ID)
		case C.RC_REPORT_JSON:
			return reportDataOf(object).putJSON(out, wholeJSON)
		}
		rank, err := rankOf(object, index)
		if err != nil {
			return err
		}
		if part == C.RC_RANK_DATA {
			return reportDataOf(object).put(out, rank)
		}
		return putTerminated(out, rank.ErrorText)
	})
}

//export rc_go_report_metadata_json
func rc_go_report_metadata_json(object C.rc_object, out *C.rc_buffer, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error { return reportDataOf(object).putJSON(out, metadataJSON) })
}

//export rc_go_report_take_data
func rc_go_report_take_data(object C.rc_object, index, count C.size_t, out *C.rc_buffer,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error {
		ranks := reportOf(object).Ranks
		if index > C.size_t(len(ranks)) {
			return errPastReport(index, len(ranks))
		}
		ranks = ranks[index:]
		return reportDataOf(object).take(out, ranks[:min(count, C.size_t(len(ranks)))])
	})
}

//export rc_go_report_destroy
func rc_go_report_destroy(object C.rc_object, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		freeReportData(object)
		cgo.Handle(object).Delete()
		return nil
	})
}
