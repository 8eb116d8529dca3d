import Foundation
import Ganymede
import XCTest

final class KernelHostTests: XCTestCase {
    @MainActor
    static func page(on server: Server) async throws -> AddingPage {
        let page = AddingPage()
        try await KernelHost(server: server, page: page).register(AddingPage.spec)
        return page
    }

    func testAPageOfKernelsIsLostInTheBackgroundAndRestored() async throws {
        try await Fixture.with { app in
            let page = try await Self.page(on: app.server)
            var ids: [String] = []
            for path in ["a.ipynb", "b.ipynb"] {
                let id = try await app.openNotebook(path, kernel: "adder", cells: ["40", "2"])
                let ran = try await app.call("POST", "/api/kernels/\(id)/execute", ["path": "\(path)", "cells": "all"])
                XCTAssertEqual(ran["ran"], ["c0", "c1"])
                ids.append(id)
            }

            let isSaved = await app.server.suspend(seconds: 60)
            XCTAssertTrue(isSaved)
            let saved = try JSONDecoder().decode(
                JSON.self, from: Data(contentsOf: app.root.appendingPathComponent("a.ipynb")))
            XCTAssertEqual(saved["cells"][1]["outputs"][0]["data"]["text/plain"], ["42"])

            let events = app.server.events
            page.end()
            let losses = await transitions(in: events, count: 2) { $0.state == "restarting" }
            XCTAssertEqual(Set(losses.map(\.kernelID)), Set(ids))
            XCTAssertEqual(losses.map { "\($0.reason!) \($0.losses) \($0.crashes)" }, ["lost 1 0", "lost 1 0"])
            XCTAssertEqual(page.loads, 1)

            try await app.server.resume()
            for id in ids {
                let restored = try await app.call("POST", "/api/kernels/\(id)/restore", [:])
                XCTAssertEqual(restored["ran"], ["c0", "c1"])
                let total = try await app.result(of: "0", on: id)
                XCTAssertEqual(total, "42")
            }
            XCTAssertEqual(page.loads, 2)
        }
    }

    func testWhatAnEndedRunSaysLateDoesNotReachTheNext() async throws {
        try await Fixture.with { app in
            let page = try await Self.page(on: app.server)
            let id = try await app.openNotebook("a.ipynb", kernel: "adder", cells: [])
            _ = try await app.result(of: "1", on: id)
            let first = try XCTUnwrap(page.runs[id]?.id)

            let events = app.server.events
            page.host?.receive(["event": "log", "runId": first, "source": "stderr", "text": "out of luck"])
            page.host?.receive(["event": "exited", "runId": first])
            _ = await transitions(in: events) { $0.state == "idle" && $0.run == 2 }
            _ = try await app.result(of: "5", on: id)
            page.host?.receive(["event": "lost", "runId": first])
            page.host?.receive(["event": "lost", "run_id": first])

            let total = try await app.result(of: "2", on: id)
            let lifecycle = try await app.call("GET", "/api/kernels/\(id)")["lifecycle"]
            XCTAssertEqual([.string(total ?? ""), lifecycle["run"], lifecycle["crashes"]], ["7", 2, 1])
            let log = try await app.call("GET", "/api/kernels/\(id)/log")["lines"].array ?? []
            XCTAssertTrue(log.contains { $0["text"] == "out of luck" })
            XCTAssertTrue(log.contains { $0["text"] == "Dropped a post from the page, as its runId is no string." })
        }
    }

    func testAPageThatFailsToLoadIsLoadedAgain() async throws {
        try await Fixture.with { app in
            let page = try await Self.page(on: app.server)
            page.failuresToLoad = 1
            let events = app.server.events
            let id = try await app.openNotebook("a.ipynb", kernel: "adder", cells: [])
            _ = await transitions(in: events) { $0.state == "idle" && $0.run == 2 }
            let total = try await app.result(of: "3", on: id)
            XCTAssertEqual([total, "\(page.loads)"], ["3", "2"])
        }
    }

    /// The server takes much longer to read these than the host takes to queue them, and they are over its limit.
    func testAFullQueueLosesNothing() async throws {
        try await Fixture.with { app in
            let page = try await Self.page(on: app.server)
            let id = try await app.openNotebook("a.ipynb", kernel: "adder", cells: [])
            _ = try await app.result(of: "0", on: id)
            let runID = try XCTUnwrap(page.runs[id]?.id)
            let unreadable = #"{"msg_type": "status", "padding": "\#(String(repeating: #"\n"#, count: 30 << 20))"}"#
            for _ in 0..<10 { page.post(runID, "iopub", unreadable) }

            let total = try await app.result(of: "1", on: id)
            let log = try await app.call("GET", "/api/kernels/\(id)/log")["lines"].array ?? []
            XCTAssertEqual(total, "1")
            XCTAssertEqual(log.filter { $0["text"].string!.contains("the server sends status") }.count, 10)
        }
    }
}
