// This has never been compiled, since that takes Apple's SDK. It is a target of its own, so that a mistake
// here cannot keep the rest from building.

#if canImport(WebKit)
    import Ganymede
    import WebKit

    /// A kernel page in a WKWebView. Give it a view of its own, which no window's reload can touch.
    @MainActor
    public final class WebKitPage: NSObject, KernelPage, WKScriptMessageHandler, WKNavigationDelegate {
        private let view: WKWebView
        private let url: URL
        private weak var host: KernelHost?

        public init(view: WKWebView, url: URL) {
            self.view = view
            self.url = url
            super.init()
            view.navigationDelegate = self
            view.configuration.userContentController.add(self, name: "app")
        }

        public func load(for host: KernelHost) {
            self.host = host
            view.load(URLRequest(url: url))
        }

        public func call(_ name: String, arguments: [String]) {
            let values: [String: Any] = ["name": name, "values": arguments]
            view.callAsyncJavaScript("callbacks[name](...values)", arguments: values, in: nil, in: .page) { _ in }
        }

        public func userContentController(_ controller: WKUserContentController, didReceive message: WKScriptMessage) {
            if message.frameInfo.isMainFrame, let body = message.body as? [String: Any] { host?.receive(body) }
        }

        public func webViewWebContentProcessDidTerminate(_ view: WKWebView) { host?.pageDidEnd() }

        public func webView(_ view: WKWebView, didFailProvisionalNavigation: WKNavigation!, withError: any Error) {
            host?.pageDidEnd()
        }
    }
#endif
