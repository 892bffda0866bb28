FROM triggers
RUN echo own >>/order
