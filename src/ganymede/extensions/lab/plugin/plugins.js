import { watchConflicts } from './conflicts.js';
import { watchDeletion } from './deleted.js';
import { news } from './events.js';
import { ServerExecutor } from './executor.js';
import { keepFocus } from './focus.js';
import { KernelsPanel } from './kernels-panel.js';
import { lab } from './lab.js';
import { watchCapabilities } from './missing-capability.js';
import { followMoves } from './moving.js';
import { LossNotice } from './notice.js';
import './off-screen.js';
import { markWhileOffline, watchConnection } from './offline.js';
import { explainFailureToOpen } from './opening.js';
import { followOutputs } from './outputs.js';
import { selectKernel } from './picker.js';
import { Prompts } from './prompts.js';
import { Queue } from './queue.js';
import { recheckKernel } from './reconnecting.js';
import { sortJsonOutputs } from './renderers.js';
import { Room } from './room.js';
import { saveThroughTheRoom, watchSaves } from './saving.js';
import { drawWidgetsInOrder } from './widgets.js';

document.head.append(
  Object.assign(document.createElement('link'), { rel: 'stylesheet', href: new URL('style.css', import.meta.url) }),
);

export default [
  {
    id: '@ganymede/lab:executor',
    description: 'Runs cells on the server, so that their outputs need no open window.',
    autoStart: true,
    provides: lab.notebook.INotebookCellExecutor,
    activate: () => new ServerExecutor(),
  },
  {
    id: '@ganymede/lab:notebook',
    description: 'Shows the state of each document’s room, and a notebook’s input prompts, loss notice and Restore.',
    autoStart: true,
    activate: app => {
      lab.app = app;
      news.reconnect();
      for (const factory of ['Notebook', 'Editor']) {
        app.docRegistry.addWidgetExtension(factory, {
          createNew(widget, context) {
            const room = Room.watch(context, app);
            if (!room) return;
            room.addEventListener('up', () => news.reconnect());
            void explainFailureToOpen(widget, room, app.commands);
            followMoves(context, room);
            saveThroughTheRoom(context, room, app.serviceManager.contents);
            watchConnection(widget, room);
            watchDeletion(widget, room, app);
            watchSaves(widget);
            watchConflicts(widget, app.commands);
          },
        });
      }
      app.docRegistry.addWidgetExtension('Notebook', {
        createNew(panel) {
          const queue = Queue.of(panel.sessionContext);
          new Prompts(panel, queue);
          const notice = new LossNotice(panel, queue);
          watchCapabilities(panel);
          followOutputs(panel);
          const room = Room.of(panel.context.model);
          if (!room) return;
          recheckKernel(panel, room, notice);
          keepFocus(panel);
          drawWidgetsInOrder(panel);
          sortJsonOutputs(panel);
        },
      });
    },
  },
  {
    id: '@ganymede/lab:restore',
    description: 'Offers Restore in the Kernel menu, whether or not its notice has been dismissed.',
    autoStart: true,
    optional: [lab.mainmenu.IMainMenu, lab.apputils.ICommandPalette],
    activate: (app, menu, palette) => {
      const command = 'ganymede:restore';
      const notice = () => LossNotice.of(app.shell.currentWidget);
      app.commands.addCommand(command, {
        label: 'Restore Kernel State…',
        describedBy: { args: { type: 'object', properties: {} } },
        isEnabled: () => Boolean(notice()?.canRestore),
        execute: () => notice()?.restore(),
      });
      menu?.kernelMenu.addGroup([{ command }], 1.5);
      palette?.addItem({ command, category: 'Kernel Operations' });
    },
  },
  {
    id: '@ganymede/lab:offline',
    description: 'Says that the server cannot be reached, with no dialog.',
    autoStart: true,
    provides: lab.application.IConnectionLost,
    activate: app => markWhileOffline(app),
  },
  {
    id: '@ganymede/lab:picker',
    description: 'Shows where each kernel runs, and what it can do.',
    autoStart: true,
    requires: [lab.apputils.ISessionContextDialogs],
    activate: (app, dialogs) => {
      dialogs.selectKernel = selectKernel;
    },
  },
  {
    id: '@ganymede/lab:kernels',
    description: "Shows each kernel's state and log.",
    autoStart: true,
    activate: async app => {
      const svgstr = await (await fetch(new URL('icon.svg', import.meta.url))).text();
      const panel = new KernelsPanel(app.serviceManager.sessions);
      panel.title.icon = new lab['ui-components'].LabIcon({ name: 'ganymede:kernels', svgstr });
      app.shell.add(panel, 'left', { rank: 250 });
    },
  },
];
